"""Following a file, and a span of its lines, through commits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fleet_memory.synced.records import Change, Hunk, Span, Step

History = list[tuple[str, Mapping[str, Change]]]
"""Each step's commit, with its changes by their old paths."""


@dataclass(frozen=True)
class Trail:
    span: Span
    """Where it is now; for changed lines, what stands in their place. A deleted file has no path."""
    commits: frozenset[str]
    """Those that touched the file."""
    changed_by: str
    """The first commit that changed the lines themselves, or ""."""


def history_of(steps: Sequence[Step]) -> History:
    return [(step.commit, {change.path: change for change in step.changes}) for step in steps]


def follow(span: Span, history: History) -> Trail:
    path, first, last, commits, changed_by = span.path, span.first, span.last, set(), ""
    for commit, changes in history:
        if change := changes.get(path):
            commits.add(commit)
            path = change.new_path
            if not path or change.opaque or any(_cuts(hunk, first, last) for hunk in change.hunks):
                changed_by = changed_by or commit
            first, last = _moved(first, change.hunks, to_end=False), _moved(last, change.hunks, to_end=True)
            last = max(first, last)
    return Trail(Span(path=path, first=first, last=last), frozenset(commits), changed_by)


def _cuts(hunk: Hunk, first: int, last: int) -> bool:
    """Lines put in just before or just after a span leave it whole."""
    return hunk.start <= last and hunk.start + hunk.removed > first


def _moved(line: int, hunks: Sequence[Hunk], *, to_end: bool) -> int:
    """A line that was replaced goes to the start or the end of its replacement."""
    shift = 0
    for hunk in hunks:
        if line < hunk.start:
            break
        if line < hunk.start + hunk.removed:
            return hunk.start + shift + (hunk.added - 1 if to_end else 0)
        shift += hunk.added - hunk.removed
    return line + shift
