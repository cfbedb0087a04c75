"""Other processes: whose they are, and how they are run and ended."""
