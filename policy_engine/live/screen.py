"""Judging one event outside the writer's turn: which acting rules it could match, and which it does."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from aggregates.journal import Span
from aggregates.schema import FIELDS, is_seen_by
from harness_policy.store.sql import Database
from harness_policy.times import to_datetime
from policy_engine.evaluation.matches import find_matches
from policy_engine.evaluation.plan import Plan
from policy_engine.live.holds import StandingHold, hold_scope
from policy_engine.live.prefilter import Prefilter, Row
from policy_engine.live.running import RunningRule
from policy_engine.rules.message import fill_message
from policy_engine.rules.rule import fire_id

_EMPTY = {name: field.empty for name, field in FIELDS.items()}


@dataclass(frozen=True, eq=False)
class Matched:
    """A fire that has yet to be logged."""

    running: RunningRule
    key: str
    fire_id: str
    message: str
    event: Row

    def as_hold(self, now: int) -> StandingHold:
        """The hold that its fire will place."""
        rule, event = self.running.rule, self.event
        return StandingHold(
            fire_id=self.fire_id,
            rule=rule.name,
            hash=rule.hash,
            level=self.running.level,
            scope=hold_scope(rule, event["harness"], event["unsupervised"]),
            message=self.message,
            since=to_datetime(now),
            false_since=None,
            **{name: event[name] for name in ("harness", "session", "run")},
        )


class Screen:
    """Keeps the prefilter and plan of each rule version that it has met. Any thread may use it."""

    def __init__(self) -> None:
        self._prefilters: dict[tuple[str, str], Prefilter] = {}
        self._plans: dict[tuple[str, str], Plan] = {}

    def candidates(self, rules: Iterable[RunningRule], row: Row) -> list[RunningRule]:
        """The acting rules that may match, whatever their windows hold. A field that is None is unknown."""
        return [
            each
            for each in rules
            if each.acts and is_seen_by(each.rule.on, row) and self._prefilter(each).passes(row)
        ]

    def matches(
        self, db: Database, rules: Iterable[RunningRule], event: Row, seq: int, now: int
    ) -> Iterator[Matched]:
        """For windows, `db` shows the event as the journal's row `seq` at `now`. No cooldown is applied."""
        row = _EMPTY | {**event, "seq": seq, "time_us": now}
        for each in rules:
            rule = each.rule
            plan = self._plans.get(each.version) or self._plans.setdefault(
                each.version, Plan.of(rule.program)
            )
            found = find_matches(db, plan, rule.target, Span(now, now), True, [row])
            for key, (match,) in found.by_key.items():
                message = fill_message(rule.message, rule.name, each.level, now, row, match[2:])
                yield Matched(each, key, fire_id(rule.name, rule.hash, event["id"]), message, event)

    def _prefilter(self, running: RunningRule) -> Prefilter:
        if running.version not in self._prefilters:
            self._prefilters[running.version] = Prefilter(running.rule.program, with_bounds=False)
        return self._prefilters[running.version]
