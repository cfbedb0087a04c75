"""What well-known programs do, as tables that are meant to grow."""
