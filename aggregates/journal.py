"""Reading the journal: spans and their slices, rows, and rows as native events."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

from aggregates.command_text import readable_journal, show_as_stored, stored
from aggregates.schema import ENTRY_KEYS, FIELDS, KIND_OF_TYPE, fields_of_type
from harness_policy.store.sql import Database, columns, run, scalar
from harness_policy.times import DAY, MINUTE, format_time

MAX_CLOCK_SKEW = 5 * MINUTE
"""An event dated further ahead than this is refused."""

LIVE_TICKS = "(SELECT seq, time_us FROM live_ticks)"
"""The ticks that the service has evaluated, for a query to join."""
LIVE_TIMES = "(SELECT time_us FROM journal WHERE live UNION ALL SELECT time_us FROM superseded WHERE live)"
"""Likewise, the times of the live rows, removed or not."""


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


def lead_over(db: Database, clock: int) -> int:
    """How far the service has taken the journal past the clock. A snapshot shows that too."""
    newest = scalar(db, "SELECT coalesce(max(time_us), 0) FROM journal WHERE live")
    return max(int(newest), last_tick(db), clock) - clock


def live_ticks(db: Database) -> dict[int, int]:
    """From the time of each to its seq."""
    return dict(db.execute("SELECT time_us, seq FROM live_ticks").fetchall())


def last_tick(db: Database) -> int:
    """The time of the newest live tick, or 0."""
    return int(scalar(db, "SELECT coalesce(max(time_us), 0) FROM live_ticks"))


def served_since(db: Database, served: int) -> int:
    """The time since which the service has run for as long as `served`, or 0."""
    query = f"SELECT time_us FROM live_ticks ORDER BY time_us DESC LIMIT 1 OFFSET {served // MINUTE - 1}"
    return int(scalar(db, f"SELECT coalesce(({query}), 0)"))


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


def source_rows(db: Database, after: int, until: int) -> list[dict[str, Any]]:
    """The run events and calls between two seqs. `was_live` covers the row that one replaced."""
    found = db.execute(f"""
        SELECT seq, at_us, {columns(FIELDS)},
            live OR id_hash IN (SELECT id_hash FROM superseded WHERE live AND gone_at >= {after:d})
                AS was_live
        FROM journal WHERE seq > {after:d} AND seq <= {until:d} AND kind IN ('run_event', 'call')""")
    names = [name for name, *_ in found.description]
    return [dict(zip(names, row, strict=True)) for row in found.fetchall()]


def vanished_rows(db: Database, since: int, until: int) -> list[tuple[int, int, str, str]]:
    """Those that were removed then, and did not come back in their repo: removal, seq, id and repo."""
    gone = f"FROM superseded WHERE gone_at BETWEEN {since:d} AND {until:d} AND kind IN ('run_event', 'call')"
    if not scalar(db, f"SELECT count(*) {gone}"):
        return []
    return db.execute(f"""SELECT gone_at, seq, id, repo FROM ({gone})
                          ANTI JOIN (FROM journal WHERE seq > {since:d}) USING (id_hash, repo)""").fetchall()


def count_rows(db: Database, span: Span) -> int:
    """A plain start is the same call as its result, so those count only where there is nothing else."""
    query = """SELECT coalesce(nullif(count(*) FILTER (kind <> 'call'), 0), count(*)) FROM journal
               WHERE time_us BETWEEN $since AND $until"""
    return int(scalar(db, query, vars(span)))


def rows_by_seq(db: Database, seqs: Collection[int], names: Sequence[str]) -> dict[int, dict[str, Any]]:
    """The columns `names` of the given rows."""
    # A list crosses into DuckDB far quicker as one JSON text than as Python objects.
    rows = run(
        db,
        f"""SELECT seq, {columns(names)} FROM {readable_journal(db)}
            WHERE seq IN (SELECT unnest($seqs::JSON::BIGINT[]))""",
        {"seqs": json.dumps(list(seqs))},
    ).fetchall()
    return {seq: dict(zip(names, values, strict=True)) for seq, *values in rows}


def as_dated_at(db: Database, table: str, seq: int) -> str:
    """SQL for a stored table, with the times that it had at `seq`, before any later rewind."""
    rows = stored(db, table)
    if not scalar(db, f"SELECT count(*) FROM rewinds WHERE seq > {seq}"):
        return rows
    return f"""(SELECT own.* REPLACE (time_us + coalesce(by_us, 0) AS time_us) FROM {rows} own LEFT JOIN (
        SELECT moved AS seq, sum(by_us)::BIGINT AS by_us
        FROM (SELECT unnest(moved) AS moved, by_us FROM rewinds WHERE seq > {seq}) GROUP BY moved
    ) USING (seq))"""


def rewinds(db: Database) -> list[tuple[int, int, int]]:
    """Newest first: the seq of each, the earliest time that it moved something to, and by how much."""
    return db.execute("SELECT seq, from_us, by_us FROM rewinds ORDER BY seq DESC").fetchall()


def log_as_it_was(db: Database, table: str, seq: int) -> AbstractContextManager[None]:
    """As `as_it_was`, for a table that loses no rows."""
    return _shown_as(db, table, f"FROM {as_dated_at(db, table, seq)} WHERE seq <= {seq}")


def ticks_as_they_were(db: Database, seq: int) -> AbstractContextManager[None]:
    return log_as_it_was(db, "live_ticks", seq)


def as_it_was(db: Database, seq: int) -> AbstractContextManager[None]:
    """Within this block, and on this cursor alone, `journal` holds what it held once `seq` was admitted."""
    journal, superseded = (as_dated_at(db, table, seq) for table in ("journal", "superseded"))
    removed = f"SELECT * EXCLUDE (gone_at) FROM {superseded} WHERE seq <= {seq} AND gone_at > {seq}"
    return _shown_as(db, "journal", f"FROM {journal} WHERE seq <= {seq} UNION ALL BY NAME {removed}")


def with_removed_rows(db: Database, seq: int, never: int) -> AbstractContextManager[None]:
    """Likewise, every row that it had held by then. `gone_at` is the seq of a row's removal, or `never`."""
    journal, superseded = (as_dated_at(db, table, seq) for table in ("journal", "superseded"))
    rows = f"SELECT *, {never} AS gone_at FROM {journal} UNION ALL BY NAME FROM {superseded}"
    return _shown_as(db, "journal", f"FROM ({rows}) WHERE seq <= {seq}")


@contextmanager
def _shown_as(db: Database, table: str, rows: str) -> Iterator[None]:
    # A temporary view comes first in the search path.
    db.execute(f"CREATE OR REPLACE TEMP VIEW {table} AS {rows}")
    try:
        yield
    finally:
        db.execute(f"DROP VIEW temp.main.{table}")
        show_as_stored(db, table)


ROWS_PER_SLICE = 1_000_000
_LONGEST_SLICE = 365 * DAY
"""Bounds the ticks in a slice, however few rows it has."""


def cut(db: Database, span: Span, rows_per_slice: int = ROWS_PER_SLICE) -> list[Span]:
    """Adjacent slices that cover `span`, each with about `rows_per_slice` rows, cut at whole minutes."""
    query = f"""WITH minutes AS (
                SELECT time_us // {MINUTE} AS minute, count(*) AS rows FROM journal
                WHERE time_us BETWEEN $since AND $until GROUP BY ALL
            )
            SELECT min(minute) * {MINUTE} FROM (
                SELECT minute, (sum(rows) OVER (ORDER BY minute) - rows) // $rows AS slice FROM minutes
            ) WHERE slice > 0 GROUP BY slice"""
    values = {**vars(span), "rows": rows_per_slice}
    rows = scalar(db, "SELECT count(*) FROM journal WHERE time_us BETWEEN $since AND $until", values)
    crowded = run(db, query, values).fetchall() if rows > rows_per_slice else []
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

    Plain starts come only if it names their type. Empty fields are left out: they read the same when absent.
    """
    tests = "".join(
        f" AND list_contains({ENTRY_KEYS[name]}, ${name})"
        if name in ENTRY_KEYS
        else f' AND "{FIELDS[name].name}" = ${name}'
        for name in equal
    )
    tests += "" if "type" in equal else " AND kind <> 'call'"
    query = f"""SELECT {columns(FIELDS)}, at_us FROM {readable_journal(db)}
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
