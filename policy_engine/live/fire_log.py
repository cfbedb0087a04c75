"""The log of live fires, and what each one sets in motion."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import datetime
from typing import Any, NamedTuple

from aggregates.journal import as_dated_at, log_as_it_was
from aggregates.schema import is_seen_by
from harness_policy.models import Model
from harness_policy.store.sql import Database, columns, insert_few, run, scalar
from harness_policy.times import NEVER, to_datetime
from policy_engine.evaluation.matches import Scope, target_key
from policy_engine.levels import HOLDING_ACTIONS, LISTED_LEVELS, Action, Level, sql_list
from policy_engine.live.holds import has_ended, place_hold
from policy_engine.live.member_fires import DERIVING, TEAM_FIRES
from policy_engine.live.questions import Question, answering_actions
from policy_engine.live.running import Mode, RunningRule
from policy_engine.rules.message import fill_message
from policy_engine.rules.rule import fire_id

_ROWS_AT_ONCE = 10_000
_PLACE_FIELDS = ("harness", "run", "repo", "branch", "path", "machine")

_DEFERRED = "asked_by = $session AND action = 'deferred'"


class LiveFire(Model):
    """A fire that the service logged, with what was done about it."""

    id: str
    rule: str
    hash: str
    at: datetime
    seq: int
    event_id: str
    target: str
    mode: Mode
    declared_level: Level
    level: Level
    action: Action
    aggregates: list[bool | int | None]
    message: str
    harness: str
    run: str
    repo: str
    branch: str
    path: str
    machine: str = ""


class Firing(NamedTuple):
    """A match that is about to be logged as a fire."""

    running: RunningRule
    seq: int
    event: Mapping[str, Any]
    key: str
    aggregates: Sequence[Any]


_COLUMNS = [name for name in LiveFire.model_fields if name not in ("at", "aggregates")]
_SHAPE = dict.fromkeys([*_COLUMNS, "time_us", "aggregates", "asked_by", "request"], "VARCHAR")
_ACTION = {"fire_id": "VARCHAR", "kind": "VARCHAR", "due_us": "BIGINT", "created_us": "BIGINT"}


def log_fires(
    db: Database, firings: Sequence[Firing], now: int, questions: Mapping[str, Question]
) -> list[LiveFire]:
    """Write the fires with their holds and pending actions, in the caller's transaction."""
    fires = [_describe(db, firing, now) for firing in firings]
    if not fires:
        return fires
    asked, waiting = defaultdict[str, list[LiveFire]](list), dict(questions)
    for fire in fires:
        if fire.event_id in waiting:
            asked[fire.event_id].append(fire)
    for event_id, of_event in asked.items():
        _answer(db, of_event, waiting[event_id], now)
        if not any(fire.action.holds for fire in fires):
            waiting[event_id].hear(of_event)
    rows = [_row_of(fire, waiting.get(fire.event_id)) | {"time_us": now} for fire in fires]
    insert_few(db, "fires", _SHAPE, rows)
    derived = {
        each.seq for each in firings if each.running.rule.on == "graph_event" and each.event["machine"]
    }
    pending = [
        [fire.id, "notify", now + DERIVING if fire.seq in derived else 0]
        for fire in _to_notify(db, firings, fires, now)
    ]
    pending += [[fire.id, "stop", 0] for fire in fires if fire.action.stops]
    if pending:
        insert_few(
            db, "actions", _ACTION, [dict(zip(_ACTION, (*each, now), strict=True)) for each in pending]
        )
    for firing, fire in zip(firings, fires, strict=True):
        if fire.action.holds:
            place_hold(db, firing.running, fire.id, fire.seq, fire.message, now)
    return fires


def _to_notify(
    db: Database, firings: Sequence[Firing], fires: Sequence[LiveFire], now: int
) -> Iterator[LiveFire]:
    """Where every match fires, the cooldown runs between notifications."""
    query = """SELECT rule, hash, target, max(time_us)
               FROM fires SEMI JOIN (FROM actions WHERE kind = 'notify') ON id = fire_id
               WHERE time_us > ? AND list_contains(?::JSON::VARCHAR[], target) GROUP BY ALL"""
    due = [
        (each.running.rule, fire) for each, fire in zip(firings, fires, strict=True) if fire.action.notifies
    ]
    notified = {}
    if spaced := [(rule.cooldown, fire.target) for rule, fire in due if not rule.fire_cooldown]:
        values = [now - max(spaced)[0], json.dumps([target for _, target in spaced])]
        notified = {tuple(key): time for *key, time in db.execute(query, values).fetchall()}
    for rule, fire in due:
        key = fire.rule, fire.hash, fire.target
        if rule.fire_cooldown or notified.get(key, 0) <= now - rule.cooldown:
            notified[key] = NEVER  # Once in a write, even with no cooldown.
            yield fire


def _row_of(fire: LiveFire, question: Question | None) -> dict[str, object]:
    asker = {"asked_by": question.session, "request": question.request} if question else {}
    return fire.model_dump(exclude={"at"}) | {"aggregates": json.dumps(fire.aggregates)} | asker


def _answer(db: Database, fires: Sequence[LiveFire], question: Question, now: int) -> None:
    """Give the fires of one event the actions that they have now that a hook waits."""
    levels = {(fire.rule, fire.hash): fire.level for fire in fires if fire.mode == "active"}
    actions = answering_actions(db, question, levels, fires[0].seq, now)
    for fire in fires:
        fire.action = actions.get((fire.rule, fire.hash), fire.action)


def answer_late(
    db: Database, event_id: str, question: Question, running: Iterable[RunningRule], now: int
) -> list[LiveFire]:
    """The fires whose messages the hook gives. One logged before it asked answers if still listed."""
    own, event = "event_id = $event AND mode = 'active'", {"event": event_id}
    in_force = {each.version for each in running if each.acts}
    unasked = logged_fires(db, f"{own} AND asked_by IS NULL", event)
    if late := [fire for fire in unasked if (fire.rule, fire.hash) in in_force]:
        _answer(db, late, question, now)
        update = 'UPDATE fires SET "action" = ?, asked_by = ?, request = ? WHERE id = ?'
        for fire in late:
            db.execute(update, [fire.action, question.session, question.request, fire.id])
            if not fire.action.notifies:
                db.execute("DELETE FROM actions WHERE fire_id = ? AND state = 'pending'", [fire.id])
    return logged_fires(db, f'{own} AND "action" IN {LISTED_LEVELS}', event)


def was_asked(db: Database, event_id: str, session: str) -> bool:
    """Whether the log has an answer to that session's hook, about that event."""
    query = "SELECT count(*) FROM fires WHERE event_id = $event AND asked_by = $session"
    return bool(scalar(db, query, {"event": event_id, "session": session}))


def question_of(db: Database, fire_id: str) -> Question:
    """Its texts are empty if no hook asked."""
    query = "SELECT coalesce(asked_by, ''), coalesce(request, '') FROM fires WHERE id = ?"
    return Question(*db.execute(query, [fire_id]).fetchall()[0])


def has_deferred(db: Database, session: str) -> bool:
    return bool(scalar(db, f"SELECT count(*) FROM fires WHERE {_DEFERRED}", {"session": session}))


def take_deferred(db: Database, session: str, in_force: Collection[tuple[str, str]]) -> list[LiveFire]:
    """The advice that waits for a session: the latest of each rule version in force. The rest goes unsaid."""
    waiting = logged_fires(db, _DEFERRED, {"session": session})
    latest = {(fire.rule, fire.hash): fire for fire in waiting}
    given = [fire for version, fire in latest.items() if version in in_force]
    run(
        db,
        f"""UPDATE fires SET "action" = if(list_contains($given::VARCHAR[], id), level, 'unsaid')
            WHERE {_DEFERRED}""",
        {"session": session, "given": [fire.id for fire in given]},
    )
    return given


def actions_above_their_level(db: Database) -> list[str]:
    """The ids of the fires that reached an agent in shadow, or at a level that they did not have."""
    reaching = [action for action in Action if action.level and action.level.needs_listing]
    entitled = [f"{level} {action}" for action in reaching for level in Level if _may_take(level, action)]
    query = f"""SELECT id FROM fires WHERE "action" IN {sql_list(reaching)}
                AND NOT (mode = 'active' AND list_contains(?, level || ' ' || "action")) ORDER BY seq, id"""
    return [fire for (fire,) in db.execute(query, [entitled]).fetchall()]


def _may_take(level: Level, action: Action) -> bool:
    return level.stops if action is Action.TARGET_GONE else level is action.level


def logged_fires(
    db: Database, condition: str = "true", values: Mapping[str, object] | None = None
) -> list[LiveFire]:
    """The fires whose row meets the SQL `condition`, oldest first."""
    return [LiveFire(**fields) for fields in fields_of_fires(db, condition, values)]


def fields_of_fires(
    db: Database,
    condition: str,
    values: Mapping[str, object] | None,
    latest: int | None = None,
    of_team: bool = False,
) -> Iterator[dict[str, Any]]:
    """As `logged_fires`, before they are models. Use them all before the next query on `db`."""
    chosen = f"FROM {TEAM_FIRES if of_team else 'fires'} WHERE {condition}"
    names = [*_COLUMNS, "member_action"] if of_team else _COLUMNS
    if latest:
        chosen += f" ORDER BY seq DESC, time_us DESC, rule DESC, hash DESC LIMIT {latest:d}"
    found = run(
        db,
        f"SELECT time_us, aggregates, {columns(names)} FROM ({chosen}) ORDER BY seq, time_us, rule, hash",
        values,
    )
    while rows := found.fetchmany(_ROWS_AT_ONCE):
        for time, aggregates, *rest in rows:
            yield dict(zip(names, rest, strict=True), at=to_datetime(time), aggregates=json.loads(aggregates))


def last_fires(db: Database, version: tuple[str, str], after: int) -> dict[str, int]:
    """The time of a rule version's latest fire for each key, among those after that time."""
    query = """SELECT target, max(time_us) FROM fires
               WHERE rule = ? AND hash = ? AND time_us > ? GROUP BY target"""
    return dict(db.execute(query, [*version, after]).fetchall())


def held_fires(db: Database, version: tuple[str, str], scope: Scope, after: int) -> dict[str, int]:
    """As `last_fires`, for a rule that may restrain: a fire's cooldown runs only while its hold stands.

    So whatever that cooldown suppresses is held already. A fire without a target has no hold to wait for.
    """
    rows = run(
        db,
        """SELECT harness, run, time_us FROM fires
           WHERE rule = $rule AND hash = $hash AND time_us > $after AND (target = '' OR seq IN (
               SELECT seq FROM holds WHERE rule = $rule AND hash = $hash AND ended_us IS NULL))
           ORDER BY time_us""",
        {"rule": version[0], "hash": version[1], "after": after},
    ).fetchall()
    return {target_key(scope, {"harness": harness, "run": run_id}): time for harness, run_id, time in rows}


def _describe(db: Database, firing: Firing, now: int) -> LiveFire:
    running, event = firing.running, firing.event
    rule = running.rule
    action = Action(running.level) if running.mode == "active" and firing.key else Action.NONE
    if running.mode == "active" and running.level.answers:  # Until a hook asks. That needs no target.
        action = Action(running.level.if_unlisted)
    # A call that is about to be made shows that its run goes on, whatever a supervisor has said.
    if action.stops and not is_seen_by("call", event) and event["run"] and has_ended(db, event["run"], now):
        action = Action.TARGET_GONE
    return LiveFire(
        id=fire_id(rule.name, rule.hash, event["id"]),
        rule=rule.name,
        hash=rule.hash,
        at=to_datetime(now),
        seq=firing.seq,
        event_id=event["id"],
        target=firing.key,
        mode=running.mode,
        declared_level=rule.level,
        level=running.level,
        action=action,
        aggregates=list(firing.aggregates),
        message=fill_message(rule.message, rule.name, running.level, now, event, firing.aggregates),
        **{name: event[name] for name in _PLACE_FIELDS},
    )


def fires_with_ids(db: Database, ids: Collection[str]) -> list[LiveFire]:
    return logged_fires(db, "id IN (SELECT unnest($ids::JSON::VARCHAR[]))", {"ids": json.dumps(list(ids))})


def fires_before(
    db: Database, version: tuple[str, str], time: int, seq: int
) -> list[tuple[int, int, str, str, str, bool]]:
    """The time, seq, harness, run and target of each, and whether it placed a hold. Oldest first."""
    query = f"""SELECT time_us, seq, harness, run, target, "action" IN {HOLDING_ACTIONS}
               FROM fires WHERE rule = ? AND hash = ? AND (time_us < ? OR seq < ?) ORDER BY seq"""
    return db.execute(query, [*version, time, seq]).fetchall()


def fire_decisions(db: Database) -> list[tuple[int, str, str, int, str, Mode, Level, str]]:
    """What a replay must give again, of every fire."""
    query = "SELECT seq, rule, hash, time_us, target, mode, level, aggregates FROM fires ORDER BY ALL"
    return db.execute(query).fetchall()


def fires_as_they_were(db: Database, seq: int) -> AbstractContextManager[None]:
    return log_as_it_was(db, "fires", seq)


def time_when_fired(db: Database, seq: int) -> int:
    """Of the fires at `seq`, whatever rewind came since."""
    return int(scalar(db, f"SELECT min(time_us) FROM {as_dated_at(db, 'fires', seq)} WHERE seq = {seq:d}"))


def note_target_gone(db: Database, fire_id: str) -> None:
    db.execute("""UPDATE fires SET "action" = 'target_gone' WHERE id = ?""", [fire_id])
