"""What each tool does. `registry.py` beside this package says who gets it."""
