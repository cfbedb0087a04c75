"""Changing the journal.

On a plain cursor, whatever is appended is history. On a `LiveCursor`, which the service hands out, each
change waits for the service's writer, and fresh rows go to the rules in the transaction that stores them.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from hashlib import md5
from operator import itemgetter
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

from duckdb import DuckDBPyConnection

from aggregates.journal import MAX_CLOCK_SKEW
from aggregates.schema import FIELDS, seen_by
from harness_policy.store.sql import Database, database_name, insert_few, run, scalar, stage, transaction

Origin = Literal["native", "transcript", "derived", "forwarded"]
_Result = TypeVar("_Result")

ID_HASH = "md5_number_lower(id)"
"""The SQL for a row's `id_hash`."""

_REPLACED_WITHIN = 20 * MAX_CLOCK_SKEW
"""How far back a fresh row's earlier edition is looked for."""

_EMPTY = {name: field.empty for name, field in FIELDS.items()}
_ROW_SHAPE = {name: field.sql_type for name, field in FIELDS.items()} | {
    "seq": "BIGINT",
    "time_us": "BIGINT",
    "at_us": "BIGINT",
    "live": "BOOLEAN",
    "id_hash": "UBIGINT",
    "origin": "VARCHAR",
}


class Moment(NamedTuple):
    """A journal time, and what the clock showed then. Sources date their events by the clock."""

    time: int
    clock: int

    @property
    def lead(self) -> int:
        return self.time - self.clock


class LiveWriter(Protocol):
    """What admission needs of the service's writer, `policy_service.runtime.writer.Writer`."""

    def write_transaction(self, db: Database, urgent: bool = False) -> AbstractContextManager[Moment]:
        """A transaction on `db` with no other writer. It gives the moment of its live rows."""

    def evaluate(self, db: Database, after_seq: int, rows: Sequence[Mapping[str, Any]] = ()) -> None:
        """The rows after `after_seq` are live, and have just been appended in this transaction.

        A caller that has them in memory, just as the journal would give them, passes them as `rows`.
        """

    def is_in_demand(self) -> bool:
        """Whether a hook or a sender has lately waited for a write."""


class LiveCursor:
    """A cursor that carries the service's writer to whatever appends through it."""

    moment: Moment
    """That of its open write transaction. It has none outside `admitting`."""

    def __init__(self, cursor: DuckDBPyConnection, writer: LiveWriter) -> None:
        self.writer = writer
        self.execute, self.cursor = cursor.execute, cursor.cursor
        self.begin, self.commit, self.rollback = cursor.begin, cursor.commit, cursor.rollback


class SpoiltWriteError(Exception):
    """A rule's query failed, and took the transaction with it. The rule is suspended, so a retry is safe."""


@contextmanager
def admitting(db: Database, urgent: bool = False) -> Iterator[None]:
    """A transaction that may change the store. Keep it short: live events wait for it.

    An `urgent` one goes ahead of those that wait. If it appends, use `admit`, or run it under
    `despite_failing_rules`, as every operation of the API is.
    """
    if not isinstance(db, LiveCursor):
        with transaction(db):
            yield
        return
    with db.writer.write_transaction(db, urgent) as db.moment:
        try:
            yield
        finally:
            del db.moment


def is_in_demand(db: Database) -> bool:
    """Whether hooks or senders are at work, so that a bulk change should come in small transactions."""
    return isinstance(db, LiveCursor) and db.writer.is_in_demand()


def admit(db: Database, work: Callable[[], _Result]) -> _Result:
    """Do `work` inside `admitting`, and again if a failing rule undid it. It must change only the store."""

    def attempt() -> _Result:
        with admitting(db):
            return work()

    return despite_failing_rules(attempt)


def despite_failing_rules(work: Callable[[], _Result]) -> _Result:
    """Repeat `work` until no rule spoils it. That ends, since each such rule is suspended."""
    while True:
        with suppress(SpoiltWriteError):
            return work()


def append(db: Database, rows: str, origin: Origin, values: Mapping[str, object] | None = None) -> int:
    """Append the result of the query `rows`, and return how many rows that was. Call it inside `admitting`.

    `rows` gives `id`, `kind`, `type`, `at_us`, any other fields, and `ordinal`, which orders rows of one
    instant. Its ids must be new. A graph event's `paths` holds its `path`, so that selectors read one
    column for every kind.
    """
    if not isinstance(db, LiveCursor):
        return _insert(db, rows, origin, values or {}, _time_it_had(db, origin, "at_us"), live=False)
    moment = db.moment
    now = moment.clock
    # A row that replaces another was admitted before, and must not fire a second time. The exception is an
    # attempt or a turn's end that came in as history while its agent waited, and that a hook now reports.
    run(
        db,
        f"""CREATE OR REPLACE TEMP TABLE arriving AS
            SELECT *, at_us >= $fresh AND id NOT IN (
                SELECT id FROM superseded
                WHERE at_us >= $recent AND (live OR NOT ({seen_by("call")} OR {seen_by("turn_end")})
                    OR (at_us >= $fresh AND at_us NOT IN (SELECT at_us FROM backlog)))
            ) AS fresh
            FROM ({rows})""",
        {**(values or {}), "fresh": now - MAX_CLOCK_SKEW, "recent": now - _REPLACED_WITHIN},
    )
    total, fresh, suspect = db.execute(
        """SELECT count(*), count(*) FILTER (fresh),
               count(*) FILTER (fresh AND at_us IN (SELECT at_us FROM backlog)) FROM arriving"""
    ).fetchall()[0]
    if suspect:
        # By way of JSON, since `rows` need not give a session.
        fresh -= scalar(
            db,
            """UPDATE arriving SET fresh = false
               WHERE fresh AND ((coalesce(to_json(arriving) ->> 'session', ''), at_us) IN (FROM backlog)
                   OR (id, at_us) IN (SELECT id, at_us FROM superseded SEMI JOIN backlog USING (at_us)))""",
        )
    if total > fresh:
        late = "SELECT * EXCLUDE (fresh) FROM arriving WHERE NOT fresh"
        _insert(db, late, origin, {}, _time_it_had(db, origin, _time_of_history(db, moment)), live=False)
    if fresh:
        before = last_seq(db)
        _insert(db, "SELECT * EXCLUDE (fresh) FROM arriving WHERE fresh", origin, {}, moment.time, live=True)
        db.writer.evaluate(db, before)
    return int(total)


def append_bulk(db: Database, rows: str, origin: Origin, key: str = "id") -> int:
    """As `append`, for many rows whose query is cheap enough to run twice. `key` tells them apart.

    An optimisation: numbering them as they are inserted would keep the insert to one core.
    """
    if isinstance(db, LiveCursor):
        return append(db, rows, origin)
    seqs = f"SELECT {key}, {last_seq(db)} + row_number() OVER (ORDER BY at_us, ordinal) AS seq FROM ({rows})"
    joined = f"""SELECT * EXCLUDE (ordinal), {_time_it_had(db, origin, "at_us")} AS time_us
                 FROM ({rows}) new JOIN ({seqs}) USING ({key})"""
    return _insert_numbered(db, f"{joined} ORDER BY seq", origin, {}, live=False)


def _time_it_had(db: Database, origin: Origin, otherwise: str) -> str:
    """SQL for a row's time. One that arrived live keeps that of its arrival when it is read again."""
    moved = "FROM superseded old WHERE old.time_us <> old.at_us"
    if origin == "native" or not scalar(db, f"SELECT EXISTS ({moved})"):
        return otherwise
    # In another run, it has other neighbours.
    same = "old.id = new.id AND old.at_us = new.at_us AND old.run = new.run"
    return f"coalesce((SELECT arg_max(old.time_us, old.seq) {moved} AND {same}), {otherwise})"


def _time_of_history(db: Database, moment: Moment) -> str:
    """SQL for a time as far behind the journal's as the event is behind the clock.

    Once the clock has been set, a row that is derived again keeps its place among its neighbours.
    """
    if not moment.lead and not scalar(db, "SELECT count(*) FROM rewinds"):
        return "at_us"
    return f"""coalesce(
        (SELECT arg_max(old.time_us, old.seq) FROM superseded old
         WHERE old.id = new.id AND old.at_us = new.at_us
             AND abs(old.time_us - old.at_us - {moment.lead}) > {MAX_CLOCK_SKEW}),
        if(at_us > {moment.clock + MAX_CLOCK_SKEW}, {moment.time}, at_us + {moment.lead}))"""


def append_events(db: Database, events: Sequence[Mapping[str, Any]], origin: Origin) -> int:
    """As `append`, for events in memory, which may leave out empty fields. Gives the last seq before them."""
    before = last_seq(db)
    if isinstance(db, LiveCursor) and _are_plainly_fresh(db, events, origin):
        rows = _live_rows(sorted(events, key=itemgetter("at_us")), origin, db.moment.time, before)
        insert_few(db, "journal", _ROW_SHAPE, rows)
        db.execute(f"UPDATE admission SET last_seq = {before + len(rows)}")
        db.writer.evaluate(db, before, rows)
        return before
    names = sorted({name for event in events for name in event} - {"at_us"})
    shape = {name: _ROW_SHAPE[name] for name in names} | {"at_us": "BIGINT", "ordinal": "BIGINT"}
    empty = {name: _EMPTY[name] for name in names}
    rows = [{**empty, **event, "ordinal": ordinal} for ordinal, event in enumerate(events)]
    query = f"SELECT unnest(from_json($rows, '{json.dumps([shape])}'), recursive := true)"
    append(db, query, origin, {"rows": json.dumps(rows)})
    return before


def _live_rows(
    events: Sequence[Mapping[str, Any]], origin: Origin, time: int, after_seq: int
) -> list[dict[str, Any]]:
    live = _EMPTY | {"time_us": time, "live": True, "origin": origin}
    return [
        live
        | {name: [*value] if type(value) is tuple else value for name, value in event.items()}
        | {"seq": seq, "id_hash": id_hash(event["id"])}
        for seq, event in enumerate(events, after_seq + 1)
    ]


def _are_plainly_fresh(db: LiveCursor, events: Sequence[Mapping[str, Any]], origin: Origin) -> bool:
    """True of most sent events, which spares them the table in which `append` sorts live from history."""
    now = db.moment.clock
    if not events or min(event["at_us"] for event in events) < now - MAX_CLOCK_SKEW:
        return False
    times = ", ".join(f"{event['at_us']:d}" for event in events)
    if origin != "native" and scalar(db, f"SELECT count(*) FROM backlog WHERE at_us IN ({times})"):
        return False
    hashes = ", ".join(str(id_hash(event["id"])) for event in events)
    replaced = f"SELECT count(*) FROM superseded WHERE at_us >= {now - _REPLACED_WITHIN}"
    return not scalar(db, f"{replaced} AND id_hash IN ({hashes})")


def id_hash(event_id: str) -> int:
    """What `ID_HASH` gives."""
    return int.from_bytes(md5(event_id.encode()).digest()[8:], "little")


def append_history(
    db: Database, rows: str, origin: Origin, values: Mapping[str, object] | None = None
) -> int:
    """As `append`, but no row is live, however fresh."""
    return _insert(db, rows, origin, values or {}, "at_us", live=False)


def remove(db: Database, condition: str, values: Mapping[str, object] | None = None) -> None:
    """Take rows out of the journal, keeping a copy where a live evaluation may have seen them."""
    values = {**(values or {}), "gone_at": last_seq(db) + 1}
    if scalar(db, "SELECT count(*) FROM rulesets"):
        copy = f"INSERT INTO superseded BY NAME SELECT *, $gone_at AS gone_at FROM journal WHERE {condition}"
        if not scalar(db, copy, values):
            return
        take_seq(db)
    run(db, f"DELETE FROM journal WHERE {condition}", values)


def show_with_journal(db: Database, events: Sequence[Mapping[str, Any]], time: int) -> None:
    """On this cursor, let `journal` end with the events, as live rows of that time. Nothing is stored."""
    stage(db, "unstored", _live_rows(events, "transcript", time, last_seq(db)), _ROW_SHAPE)
    stored = f"{database_name(db)}.main.journal"
    db.execute(f"CREATE OR REPLACE TEMP VIEW journal AS FROM {stored} UNION ALL BY NAME FROM unstored")


def clear_scratch_journal(db: Database) -> None:
    """For a database that holds no history, such as the one in which rules' tests run."""
    db.execute("DELETE FROM journal")


def append_tick(db: Database, time: int) -> int:
    """Note a live tick, and give its seq."""
    seq = take_seq(db)
    db.execute("INSERT INTO live_ticks VALUES (?, ?)", [seq, time])
    return seq


def rewind(db: Database, clock: int, by: int) -> None:
    """Date earlier the rows and ticks that lie ahead of the clock, and note that for replays."""
    ahead = f"time_us > {clock:d} + if(live, 0, {MAX_CLOCK_SKEW})"
    db.execute(f"""
        INSERT INTO rewinds
        SELECT {take_seq(db)}, coalesce(min(time_us) - {by:d}, {clock:d}), {by:d}, coalesce(list(seq), [])
        FROM (SELECT seq, time_us FROM journal WHERE {ahead}
              UNION SELECT seq, time_us FROM superseded WHERE {ahead}
              UNION SELECT seq, time_us FROM live_ticks WHERE time_us >= {clock:d});
        UPDATE journal SET time_us = time_us - {by:d} WHERE {ahead};
        UPDATE superseded SET time_us = time_us - {by:d} WHERE {ahead};
        UPDATE live_ticks SET time_us = time_us - {by:d} WHERE time_us >= {clock:d}""")


def note_backlog(db: Database, instants: str, now: int, values: Mapping[str, object] | None = None) -> None:
    """Rows at these `instants`, which give `session` and `at_us`, are history however fresh.

    Call this inside `admitting`, before they are appended. Derived rows have the session and the time of
    their cause, so this covers them too.
    """
    values = {**(values or {}), "fresh": now - MAX_CLOCK_SKEW}
    run(db, "DELETE FROM backlog WHERE at_us < $fresh", values)
    run(db, f"INSERT INTO backlog SELECT DISTINCT * FROM ({instants}) WHERE at_us >= $fresh", values)


def last_seq(db: Database) -> int:
    return int(scalar(db, "SELECT last_seq FROM admission"))


def take_seq(db: Database) -> int:
    """The next seq, for something that is not a row but must be ordered among them."""
    db.execute("UPDATE admission SET last_seq = last_seq + 1")
    return last_seq(db)


def _insert(
    db: Database, rows: str, origin: Origin, values: Mapping[str, object], time: int | str, *, live: bool
) -> int:
    """`time` is the rows' journal time, or the SQL for it."""
    numbered = f"""
        SELECT {last_seq(db)} + row_number() OVER () AS seq, *
        FROM (SELECT * EXCLUDE (ordinal), {time} AS time_us FROM ({rows}) new ORDER BY at_us, ordinal)"""
    return _insert_numbered(db, numbered, origin, values, live=live)


def _insert_numbered(
    db: Database, rows: str, origin: Origin, values: Mapping[str, object], *, live: bool
) -> int:
    added: int = scalar(
        db,
        f"""INSERT INTO journal BY NAME
            SELECT {live} AS live, '{origin}' AS origin, {ID_HASH} AS id_hash, * FROM ({rows})""",
        values,
    )
    db.execute(f"UPDATE admission SET last_seq = last_seq + {added}")
    return added
