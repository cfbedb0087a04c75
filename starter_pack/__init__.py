"""The rules that ship in the wheel."""

from pathlib import Path

RULES_FOLDER = Path(__file__).parent / "rules"
