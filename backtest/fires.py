"""The fires that a replay found, with their events, messages and holds."""

from collections.abc import Iterator, Sequence
from typing import Any

from aggregates.journal import Span, rows_by_seq
from backtest.results import Fire, HoldSpan
from harness_policy.store.sql import Database
from harness_policy.times import format_time, to_datetime
from policy_engine.evaluation.holds import Hold, advance_holds
from policy_engine.evaluation.replay import RuleTally
from policy_engine.levels import Level
from policy_engine.rules.message import EVENT_FIELDS, fill_message
from policy_engine.rules.rule import Rule, fire_id

_EVENTS_AT_ONCE = 10_000


_TICK: dict[str, Any] = dict.fromkeys(EVENT_FIELDS, "") | {"type": "tick", "flags": []}


def describe_fires(db: Database, rule: Rule, level: Level, tally: RuleTally) -> list[Fire]:
    is_tick = rule.on == "tick"
    fires = []
    for ((time, seq, *aggregates), key), event in zip(tally.fires, _events(db, tally, is_tick), strict=True):
        fires.append(
            Fire(
                id=fire_id(rule.name, rule.hash, event["id"]),
                at=to_datetime(time),
                seq=0 if is_tick else seq,
                event_id=event["id"],
                target=key,
                level=level,
                aggregates=aggregates,
                message=fill_message(rule.message, rule.name, level, time, event, aggregates),
                **{name: event[name] for name in ("harness", "run", "repo", "branch", "path")},
            )
        )
    return fires


def _events(db: Database, tally: RuleTally, is_tick: bool) -> Iterator[dict[str, Any]]:
    """The event of each fire."""
    for first in range(0, len(tally.fires), _EVENTS_AT_ONCE):
        matches = [match for match, _ in tally.fires[first : first + _EVENTS_AT_ONCE]]
        if is_tick:
            yield from (_TICK | {"id": f"tick:{format_time(match[0])}"} for match in matches)
        else:
            rows = rows_by_seq(db, [match[1] for match in matches], ("id", *EVENT_FIELDS))
            yield from (rows[match[1]] for match in matches)


def add_holds(db: Database, rule: Rule, tally: RuleTally, fires: list[Fire], slices: Sequence[Span]) -> None:
    """A fire without a key acts on nothing, so it holds nothing."""
    held = [
        (fire, Hold.of_fire(*match[:2])) for fire, (match, key) in zip(fires, tally.fires, strict=True) if key
    ]
    advance_holds(db, rule, [hold for _, hold in held], slices)
    for fire, hold in held:
        fire.hold = HoldSpan(since=fire.at, until=None if hold.ended is None else to_datetime(hold.ended))
