"""What is wrong with a rule file, and where."""

from typing import Literal, Self

from aggregates.model import Model
from aggregates.text import printable
from aggregates.tomltext import line_and_column

Reason = Literal["schema", "compile", "cost_estimate", "duplicate_name", "lint"]

_CONTEXT = 50
"""How many characters of a long line are shown on each side of the fault."""


class Problem(Model):
    reason: Reason
    """Why the rule is disabled, or `lint` for a warning."""
    message: str
    line: int = 1
    column: int = 1
    excerpt: str = ""
    """The line, and under it carets that point at the fault."""

    @classmethod
    def at(cls, reason: Reason, message: str, text: str, start: int, end: int = 0) -> Self:
        line, column = line_and_column(text, start)
        whole = text.split("\n")[line - 1].replace("\t", " ")
        before, rest = whole[: column - 1], whole[column - 1 :]
        before = printable("…" + before[-_CONTEXT:] if len(before) > 2 * _CONTEXT else before)
        shown = printable(rest[:_CONTEXT] + "…" if len(rest) > 2 * _CONTEXT else rest)
        carets = "^" * max(1, min(end - start, len(shown)))
        excerpt = f"{before}{shown}\n{' ' * len(before)}{carets}"
        return cls(reason=reason, message=message, line=line, column=column, excerpt=excerpt)
