"""Rule files: reading one, and choosing which of them are in force."""
