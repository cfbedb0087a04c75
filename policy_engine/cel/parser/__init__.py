"""From the text of an expression to an untyped tree."""
