"""The store of rules that miners suggest. A rule leaves it only as a pull request."""
