"""Standing holds: placing them, and the ways in which they end."""

import json
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from typing import Literal, Protocol

from aggregates.admission import last_seq
from aggregates.journal import Span
from aggregates.schema import fields_of_kind
from harness_policy.models import Model
from harness_policy.store.sql import Database, run, scalar
from harness_policy.times import DAY, MINUTE, to_datetime
from policy_engine.evaluation.holds import Hold, advance_holds
from policy_engine.evaluation.plan import next_tick
from policy_engine.levels import STOPPING_LEVELS, Action, Level, effective_level
from policy_engine.live.running import RunningRule
from policy_engine.rules.rule import Rule

EndReason = Literal["aged_out", "cleared", "rule_withdrawn"]


class StandingHold(Model):
    """A hold that has not ended: whom it restrains, and by which fire."""

    fire_id: str
    rule: str
    hash: str
    level: Level
    scope: Literal["harness", "session"]
    harness: str
    session: str
    run: str
    message: str
    machine: str = ""
    """On a hub, the member that it is for."""
    from_hub: bool = False
    since: datetime
    false_since: datetime | None
    """From when the rule counts as false, which a gap puts off. The hold ends a cooldown later."""


class Listing(Protocol):
    """The operator's two lists."""

    @property
    def enforce(self) -> tuple[str, ...]: ...
    @property
    def disable(self) -> tuple[str, ...]: ...


def binds(hold: StandingHold, listing: Listing) -> bool:
    """Whether this machine's operator lets a hub's hold stand. Its rule need not run here."""
    level = effective_level(hold.rule, hold.hash, hold.level, listing.enforce)
    return level.holds and hold.rule not in listing.disable


def standing_holds(db: Database, running: Iterable[RunningRule], listing: Listing) -> list[StandingHold]:
    """Oldest first. A hold whose rule has lost its authority is over, even before the service notes that."""
    entitled = {each.version for each in running if each.restrains}
    return [
        hold
        for hold in open_holds(db)
        if (binds(hold, listing) if hold.from_hub else (hold.rule, hold.hash) in entitled)
    ]


def open_holds(db: Database) -> list[StandingHold]:
    """Those that the store has not noted as ended, oldest first."""
    names = list(StandingHold.model_fields)[:-2]
    rows = db.execute(
        f"""SELECT since_us, false_since_us, {", ".join(f'"{name}"' for name in names)}
            FROM holds WHERE ended_us IS NULL ORDER BY seq, rule"""
    ).fetchall()
    return [
        StandingHold(
            since=to_datetime(since),
            false_since=None if false_since is None else to_datetime(false_since),
            **dict(zip(names, rest, strict=True)),
        )
        for since, false_since, *rest in rows
    ]


def count_open_holds(db: Database, harness: str | None = None) -> int:
    own = "" if harness is None else "AND harness = $harness"
    return int(scalar(db, f"SELECT count(*) FROM holds WHERE ended_us IS NULL {own}", {"harness": harness}))


def late_stops(db: Database) -> set[str]:
    """The fire ids of the open holds whose stop came after its run had ended."""
    query = f"""SELECT id FROM fires
               WHERE action = '{Action.TARGET_GONE}'
                   AND id IN (SELECT fire_id FROM holds WHERE ended_us IS NULL)"""
    return {fire for (fire,) in db.execute(query).fetchall()}


def ended_holds(db: Database, since: int) -> list[tuple[str, int, str, str, EndReason]]:
    """The fire id, end, rule, hash and reason of each, in the order in which they ended."""
    query = "SELECT fire_id, ended_us, rule, hash, end_reason FROM holds WHERE ended_us >= ?"
    return db.execute(f"{query} ORDER BY ended_us, seq", [since]).fetchall()


def hold_ends(db: Database, version: tuple[str, str], never: int) -> dict[int, int]:
    """From the seq of each firing event to the last seq of its hold, which is `never` while it is open."""
    query = (
        "SELECT seq, coalesce(ended_seq, if(ended_us IS NULL, ?, 0)) FROM holds WHERE rule = ? AND hash = ?"
    )
    return dict(db.execute(query, [never, *version]).fetchall())


def was_unsupervised(db: Database, run_id: str) -> bool:
    """Of a held run, whose events may have been pruned."""
    query = """SELECT count(*) FROM (FROM held_events UNION ALL BY NAME FROM journal)
               WHERE unsupervised AND run = $run"""
    return bool(scalar(db, query, {"run": run_id}))


def hold_scope(rule: Rule, harness: str, unsupervised: bool) -> Literal["harness", "session"]:
    return "session" if rule.target == "run" and (unsupervised or not harness) else "harness"


def place_hold(db: Database, running: RunningRule, fire_id: str, seq: int, message: str, now: int) -> None:
    """The only function that makes a hold of a fire."""
    if not running.restrains:
        raise ValueError(f"{running.rule.name} has no authority to hold")
    values = {"seq": seq, "recent": now - DAY}
    harness, session, run_id, unsupervised, machine = run(
        db, "SELECT harness, session, run, unsupervised, machine FROM journal WHERE seq = $seq", values
    ).fetchall()[0]
    if "unsupervised" not in fields_of_kind(running.rule.on) and run_id:
        # Only run events say whether their run is supervised.
        unsupervised, known_session = run(
            db,
            """SELECT bool_or(unsupervised), max(session) FROM journal
               WHERE kind = 'run_event' AND run = $run AND time_us > $recent""",
            {**values, "run": run_id},
        ).fetchall()[0]
        session = session or known_session or run_id
    scope = hold_scope(running.rule, harness, unsupervised)
    db.execute(
        """INSERT INTO holds
           (fire_id, rule, hash, level, scope, harness, "session", run, message, seq, since_us, machine)
           VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)""",
        [
            fire_id,
            *running.version,
            running.level,
            scope,
            harness,
            session,
            run_id,
            message,
            seq,
            now,
            machine,
        ],
    )
    unkept = "FROM journal ANTI JOIN held_events USING (seq) WHERE seq = $seq"
    run(db, f"INSERT INTO held_events BY NAME {unkept}", values)


def end_holds(db: Database, fire_ids: Collection[str], reason: EndReason, now: int) -> None:
    """A stop that has not been carried out by now never will be."""
    if not fire_ids:
        return
    values = {"ids": json.dumps(list(fire_ids)), "reason": reason, "now": now}
    chosen = "fire_id IN (SELECT unnest($ids::JSON::VARCHAR[]))"
    for step in (
        # What an attempt has noted stays, since it tells the release whether there is a stop to undo.
        f"""UPDATE actions SET state = 'dropped', detail = if(detail = '', 'the hold ended first', detail)
            WHERE {chosen} AND kind = 'stop' AND state = 'pending'""",
        f"""INSERT INTO actions (fire_id, kind, created_us) SELECT fire_id, 'release', $now FROM holds
            WHERE {chosen} AND ended_us IS NULL AND level IN {STOPPING_LEVELS}""",
        f"""UPDATE holds SET ended_us = $now, end_reason = $reason, ended_seq = {last_seq(db)}
            WHERE {chosen} AND ended_us IS NULL""",
        "DELETE FROM held_events WHERE seq NOT IN (SELECT seq FROM holds WHERE ended_us IS NULL)",
    ):
        run(db, step, values)


def end_withdrawn_holds(db: Database, running: Iterable[RunningRule], listing: Listing, now: int) -> None:
    """End the holds of rule versions that are no longer in force."""
    standing = {hold.fire_id for hold in standing_holds(db, running, listing)}
    end_holds(db, {hold.fire_id for hold in open_holds(db)} - standing, "rule_withdrawn", now)


def pass_tick(db: Database, running: RunningRule, tick: int) -> None:
    """Evaluate the rule's holds at a live tick, and end those whose evidence has aged out."""
    values = {"rule": running.rule.name, "hash": running.rule.hash, "tick": tick}
    # After a gap in the service's time, a hold's `false_since_us` lies ahead, and it waits for that.
    own = """rule = $rule AND hash = $hash AND ended_us IS NULL AND NOT from_hub
             AND coalesce(false_since_us, 0) <= $tick"""
    if not running.rule.program.aggregates:
        return
    rows = run(db, f"SELECT fire_id, seq, coalesce(false_since_us, $tick) FROM holds WHERE {own}", values)
    holds = {fire: Hold(seq, tick, quiet_from) for fire, seq, quiet_from in rows.fetchall()}
    if not holds:
        return
    advance_holds(db, running.rule, list(holds.values()), [Span(tick, tick)], events="held_events")
    run(
        db,
        f"""UPDATE holds SET false_since_us =
                if(seq IN (SELECT unnest($quiet::JSON::BIGINT[])), coalesce(false_since_us, $tick), NULL)
            WHERE {own}""",
        {**values, "quiet": json.dumps([hold.seq for hold in holds.values() if hold.quiet_from <= tick])},
    )
    end_holds(db, [fire for fire, hold in holds.items() if hold.ended is not None], "aged_out", tick)


def has_ended(db: Database, run_id: str, now: int) -> bool:
    """Whether the run has closed within the last day."""
    query = "SELECT count(*) FROM journal WHERE type = 'closed' AND run = $run AND time_us > $recent"
    return bool(scalar(db, query, {"run": run_id, "recent": now - DAY}))


_STANDING = """SELECT fire_id, seq, false_since_us FROM holds
               WHERE rule = ? AND hash = ? AND ended_us IS NULL AND NOT from_hub"""


def expected_ends(db: Database, rules: Sequence[Rule], now: int) -> dict[str, int]:
    """By fire id, the tick at which a hold ends if the service runs from `now` on and no event comes.

    A hold that would not end in that way is left out.
    """
    tick, ends = next_tick(now), dict[str, int]()
    for rule in rules:
        rows = db.execute(_STANDING, [rule.name, rule.hash]).fetchall()
        holds = {fire: Hold(seq, tick, false_since or tick) for fire, seq, false_since in rows}
        longest = max((call.window for call in rule.program.aggregates), default=0)
        ahead = Span(tick, tick + longest + rule.cooldown + 2 * MINUTE)
        advance_holds(db, rule, list(holds.values()), [ahead], events="held_events")
        ends |= {fire: max(hold.ended, tick) for fire, hold in holds.items() if hold.ended is not None}
    return ends
