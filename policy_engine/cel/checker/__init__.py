"""From an untyped tree to a typed one, or a refusal."""
