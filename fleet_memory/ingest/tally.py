"""What an ingest has read, admitted and refused so far."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

MAX_NAMED_PROBLEMS = 10


class Problem(NamedTuple):
    file: str
    line: int
    """0 where the whole file is meant."""
    cause: str


@dataclass
class Tally:
    files_read: int = 0
    files_unchanged: int = 0
    files_passed_over: int = 0
    files_refused: int = 0

    events: int = 0
    """Valid source events, whether new or not."""
    admitted: int = 0
    rejected: int = 0
    past_retention: int = 0
    problems: list[Problem] = field(default_factory=list)
    """The first few."""
    unfinished: list[tuple[str, int]] = field(default_factory=list)
    """The file and number of each half-written last line."""
    unknown_keys: Counter[str] = field(default_factory=Counter)
    unknown_line_types: Counter[str] = field(default_factory=Counter)

    sessions: set[str] = field(default_factory=set)
    span: tuple[int, int] | None = None
    actions: Counter[str] = field(default_factory=Counter)
    unknown_verifies: int = 0

    def name(self, problems: list[Problem]) -> None:
        self.problems = sorted(self.problems + problems)[:MAX_NAMED_PROBLEMS]

    def reject_line(self, file: str, line: int, cause: str) -> None:
        self.rejected += 1
        self.name([Problem(file, line, cause)])

    def refuse_file(self, file: str, cause: str) -> None:
        self.files_refused += 1
        self.name([Problem(file, 0, cause)])

    def cover(self, first: int, last: int) -> None:
        since, until = self.span or (first, last)
        self.span = min(since, first), max(until, last)

    def count_calls(self, action: str, result: str, calls: int) -> None:
        self.actions[action] += calls
        if (action, result) == ("verify", "unknown"):
            self.unknown_verifies += calls
