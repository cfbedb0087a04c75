"""`harness setup`."""
