"""Policy repos: where one is, and the rules of a commit. Nothing here touches the network."""
