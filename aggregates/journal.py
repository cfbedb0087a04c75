"""Adding rows to the journal, and measuring what it holds."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from aggregates.sql import Database, columns, run, scalar
from aggregates.times import MINUTE

Origin = Literal["native", "transcript", "derived"]

MAX_CLOCK_SKEW = 5 * MINUTE
"""An event dated further ahead than this is refused."""


@dataclass(frozen=True)
class Span:
    """The journal times from `since` to `until`, both included."""

    since: int
    until: int


def append_history(
    db: Database, rows: str, origin: Origin, values: Mapping[str, object] | None = None
) -> int:
    """Append the result of the query `rows` as history, and return how many rows that was.

    `rows` gives `id`, `kind`, `type`, `at_us`, any other fields, and `ordinal`, which orders rows of one
    instant. Its ids must be new. A graph event's `paths` holds its `path`, so that selectors read one
    column for every kind. Call this inside a transaction.
    """
    added: int = scalar(
        db,
        f"""INSERT INTO journal BY NAME
            SELECT $last_seq + row_number() OVER () AS seq, at_us AS time_us, $origin AS origin, *
            FROM (SELECT * EXCLUDE (ordinal) FROM ({rows}) ORDER BY at_us, ordinal)""",
        {**(values or {}), "last_seq": last_seq(db), "origin": origin},
    )
    run(db, "UPDATE admission SET last_seq = last_seq + $added", {"added": added})
    return added


def last_seq(db: Database) -> int:
    return int(scalar(db, "SELECT last_seq FROM admission"))


def extent(db: Database) -> Span | None:
    """From the oldest row to the newest; None for an empty journal."""
    oldest, newest = db.execute("SELECT min(time_us), max(time_us) FROM journal").fetchall()[0]
    return None if oldest is None else Span(oldest, newest)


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
