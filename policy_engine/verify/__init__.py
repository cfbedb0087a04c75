"""The replay that checks the fire log."""
