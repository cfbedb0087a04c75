"""The rules that ship in the wheel."""
