"""What the other packages stand on, and the launcher."""
