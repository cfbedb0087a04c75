"""Reading the journal: spans and their slices, rows, and rows as native events."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

from aggregates.schema import ENTRY_KEYS, FIELDS, KIND_OF_TYPE, fields_of_type
from harness_policy.store.sql import Database, columns, database_name, run, scalar
from harness_policy.times import DAY, MINUTE, format_time

MAX_CLOCK_SKEW = 5 * MINUTE
"""An event dated further ahead than this is refused."""

LIVE_TICKS = "(SELECT seq, time_us FROM live_ticks)"
"""The ticks that the service has evaluated, for a query to join."""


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


def live_ticks(db: Database) -> dict[int, int]:
    """From the time of each to its seq."""
    return dict(db.execute("SELECT time_us, seq FROM live_ticks").fetchall())


def last_tick(db: Database) -> int:
    """The time of the newest live tick, or 0."""
    return int(scalar(db, "SELECT coalesce(max(time_us), 0) FROM live_ticks"))


def last_live_time(db: Database) -> int:
    """The time of the newest live row, removed or not, or 0."""
    newest = "(SELECT max(time_us) FROM {} WHERE live)"
    return int(scalar(db, f"SELECT greatest({newest.format('journal')}, {newest.format('superseded')}, 0)"))


def removed_since(seq: int) -> str:
    """The rows that were removed after `seq`, for a query to select from."""
    return f"(FROM superseded WHERE gone_at > {seq:d})"


def was_live(db: Database, event_id: str) -> bool:
    """Whether the rules have seen this event, removed since or not."""
    query = """SELECT count(*) FROM (FROM journal UNION ALL BY NAME FROM superseded)
               WHERE live AND id_hash = md5_number_lower($id) AND id = $id"""
    return bool(scalar(db, query, {"id": event_id}))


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


def as_it_was(db: Database, seq: int) -> AbstractContextManager[None]:
    """Within this block, and on this cursor alone, `journal` holds what it held once `seq` was admitted."""
    stored = f"{database_name(db)}.main"
    removed = f"SELECT * EXCLUDE (gone_at) FROM {stored}.superseded WHERE seq <= {seq} AND gone_at > {seq}"
    return _journal_as(db, f"FROM {stored}.journal WHERE seq <= {seq} UNION ALL {removed}")


def with_removed_rows(db: Database, never: int) -> AbstractContextManager[None]:
    """Likewise, every row that it ever held. `gone_at` is the seq of a row's removal, or `never`."""
    stored = f"{database_name(db)}.main"
    return _journal_as(
        db, f"SELECT *, {never} AS gone_at FROM {stored}.journal UNION ALL FROM {stored}.superseded"
    )


@contextmanager
def _journal_as(db: Database, rows: str) -> Iterator[None]:
    db.execute(f"CREATE TEMP VIEW journal AS {rows}")  # A temporary view comes first in the search path.
    try:
        yield
    finally:
        db.execute("DROP VIEW temp.main.journal")


ROWS_PER_SLICE = 1_000_000
_LONGEST_SLICE = 365 * DAY
"""Bounds the ticks in a slice, however few rows it has."""


def cut(db: Database, span: Span, rows_per_slice: int = ROWS_PER_SLICE) -> list[Span]:
    """Adjacent slices that cover `span`, each with about `rows_per_slice` rows, cut at whole minutes."""
    crowded = run(
        db,
        f"""WITH minutes AS (
                SELECT time_us // {MINUTE} AS minute, count(*) AS rows FROM journal
                WHERE time_us BETWEEN $since AND $until GROUP BY ALL
            )
            SELECT min(minute) * {MINUTE} FROM (
                SELECT minute, (sum(rows) OVER (ORDER BY minute) - rows) // $rows AS slice FROM minutes
            ) WHERE slice > 0 GROUP BY slice""",
        {"since": span.since, "until": span.until, "rows": rows_per_slice},
    ).fetchall()
    starts = sorted({*range(span.since, span.until + 1, _LONGEST_SLICE), *(start for (start,) in crowded)})
    return [Span(start, end - 1) for start, end in zip(starts, [*starts[1:], span.until + 1], strict=True)]


_ROWS_AT_ONCE = 50_000
_SLOTS = {
    event_type: [(name, list(FIELDS).index(name)) for name in fields_of_type(event_type) if name != "kind"]
    for event_type in KIND_OF_TYPE
}
_TYPE_SLOT = list(FIELDS).index("type")


def native_events(db: Database, span: Span, equal: Mapping[str, str]) -> Iterator[list[dict[str, Any]]]:
    """Batches of the events in `span` that the selector `equal` matches, in journal order.

    Empty fields are left out, since they read the same when absent.
    """
    tests = "".join(
        f" AND list_contains({ENTRY_KEYS[name]}, ${name})"
        if name in ENTRY_KEYS
        else f' AND "{FIELDS[name].name}" = ${name}'
        for name in equal
    )
    query = f"""SELECT {columns(FIELDS)}, at_us FROM journal
                WHERE time_us BETWEEN $since AND $until{tests} ORDER BY time_us, seq"""
    for piece in cut(db, span, _ROWS_AT_ONCE):
        if rows := run(db, query, {**equal, **vars(piece)}).fetchall():
            yield [
                {
                    "at": format_time(row[-1]),
                    **{name: row[slot] for name, slot in _SLOTS[row[_TYPE_SLOT]] if row[slot]},
                }
                for row in rows
            ]
