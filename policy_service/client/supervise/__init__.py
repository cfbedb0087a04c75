"""`harness exec`: running a command as one run of a harness."""
