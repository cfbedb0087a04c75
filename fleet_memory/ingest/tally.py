"""What an ingest has read, admitted and refused so far."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from fleet_memory.ingest.discover import Source

MAX_NAMED_PROBLEMS = 10


class Problem(NamedTuple):
    """A line or file that could not be imported, and why."""

    file: str
    line: int
    """0 where the whole file is meant."""
    cause: str


@dataclass
class IngestTally:
    """The counts and problems of one ingest."""

    files_read: int = 0
    files_unchanged: int = 0
    files_passed_over: int = 0
    files_refused: int = 0
    missed: list[Problem] = field(default_factory=list)
    """The files passed over that the user may have meant to import."""

    files_read_again: int = 0
    files_gone: int = 0
    """Transcripts that were due to be read again."""
    recovering: bool = False
    """Whether that is because the retention was raised over pruned history."""
    pruned_before: int | None = None
    """Unchanged transcripts may hold events from before this time that the journal no longer has."""
    remapped: int = 0
    """Stored events that a change of `[repos]` moved."""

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
    unpriced_models: set[str] = field(default_factory=set)
    odd_events: int = 0
    first_oddity: Problem | None = None

    repos: set[str] = field(default_factory=set)
    twin_repos: dict[str, list[str]] = field(default_factory=dict)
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

    def pass_over(self, source: Source, cause: str) -> None:
        self.files_passed_over += 1
        if source.would_be_missed:
            self.missed.append(Problem(source.label, 0, cause))

    def cover(self, first: int, last: int) -> None:
        since, until = self.span or (first, last)
        self.span = min(since, first), max(until, last)


Stage = Literal["reading", "deriving"]
