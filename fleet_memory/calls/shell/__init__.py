"""Shell commands: their syntax, and what well-known programs do."""
