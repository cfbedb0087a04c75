"""Reading the journal."""

import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from aggregates.sql import Database, columns, database_name, run, scalar
from aggregates.times import DAY, MINUTE

MAX_CLOCK_SKEW = 5 * MINUTE
"""An event dated further ahead than this is refused."""

PROBATION = 7 * DAY
"""How long the service must run after a gap in time before the gap counts towards a retention."""


@dataclass(frozen=True)
class Span:
    """The journal times from `since` to `until`, both included."""

    since: int
    until: int


def extent(db: Database) -> Span | None:
    """From the oldest row to the newest row or live tick; None for an empty journal."""
    oldest, newest = db.execute(
        "SELECT min(time_us), greatest(max(time_us), (SELECT max(time_us) FROM live_ticks)) FROM journal"
    ).fetchall()[0]
    return None if oldest is None else Span(oldest, newest)


def kept_from(db: Database, retention: int | None, now: int) -> int:
    """The time before which a retention lets things be deleted; 0 without one.

    The clock may be ahead, so the time is taken from where the service was a week's running ago.
    """
    if retention is None:
        return 0
    wanted = PROBATION // MINUTE
    ticks, oldest = db.execute(
        f"SELECT count(*), min(time_us) FROM (FROM live_ticks ORDER BY time_us DESC LIMIT {wanted})"
    ).fetchall()[0]
    if ticks < wanted:
        oldest = scalar(
            db,
            f"""SELECT least({now}, (SELECT min(time_us) FROM rulesets), coalesce(first_import_us, (
                    SELECT max(time_us) FROM journal WHERE seq < (SELECT min(seq) FROM rulesets))))
                FROM pruning""",
        )
    return max(min(now, int(oldest + ticks * MINUTE)) - retention, 0)


def count_rows(db: Database, span: Span) -> int:
    return int(scalar(db, "SELECT count(*) FROM journal WHERE time_us BETWEEN $since AND $until", vars(span)))


def rows_by_seq(db: Database, seqs: Collection[int], names: Sequence[str]) -> dict[int, dict[str, Any]]:
    """The columns `names` of the given rows."""
    # A list crosses into DuckDB far quicker as one JSON text than as Python objects.
    rows = run(
        db,
        f"SELECT seq, {columns(names)} FROM journal WHERE seq IN (SELECT unnest($seqs::JSON::BIGINT[]))",
        {"seqs": json.dumps(list(seqs))},
    ).fetchall()
    return {seq: dict(zip(names, values, strict=True)) for seq, *values in rows}


@contextmanager
def as_it_was(db: Database, seq: int) -> Iterator[None]:
    """Within this block, and on this cursor alone, `journal` holds what it held once `seq` was admitted."""
    # A temporary view comes first in the search path.
    stored = f"{database_name(db)}.main"
    db.execute(f"""
        CREATE TEMP VIEW journal AS FROM {stored}.journal WHERE seq <= {seq}
        UNION ALL
        SELECT * EXCLUDE (gone_at) FROM {stored}.superseded WHERE seq <= {seq} AND gone_at > {seq}""")
    try:
        yield
    finally:
        db.execute("DROP VIEW temp.main.journal")
