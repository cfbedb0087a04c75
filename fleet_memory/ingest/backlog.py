"""Keeping what a file held before it was followed from being live, however fresh it is."""

from collections.abc import Callable, Mapping

from aggregates.journal import MAX_CLOCK_SKEW
from aggregates.sql import Database, run
from fleet_memory.ingest.discover import Source

ALL_TIME = 2**62

HistoryUntil = Callable[[Source, bool], int]
"""Up to what time a file's events are history. The flag says that it is read from its top."""


def note_backlog(db: Database, instants: str, now: int, values: Mapping[str, object] | None = None) -> None:
    """`instants` gives `session` and `at_us`. Call this inside `admitting`, before their rows are appended.

    Derived rows have the session and the time of their cause, so this covers them too.
    """
    values = {**(values or {}), "fresh": now - MAX_CLOCK_SKEW}
    run(db, "DELETE FROM backlog WHERE at_us < $fresh", values)
    run(
        db,
        f"""INSERT INTO backlog SELECT DISTINCT unnest(["session", coalesce(root, "session")]), at_us
            FROM ({instants}) LEFT JOIN subagents USING ("session") WHERE at_us >= $fresh""",
        values,
    )
