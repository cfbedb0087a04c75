"""Terminal renderings of results."""
