"""Reading files as they grow."""
