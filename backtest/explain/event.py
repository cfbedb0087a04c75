"""What a rule did at one event: its evaluation, and a replay for the cooldown."""

from collections.abc import Collection, Mapping, Sequence
from datetime import timedelta
from itertools import pairwise
from operator import itemgetter
from typing import Any

from aggregates.journal import Span, cut
from aggregates.schema import KIND_OF_TYPE
from backtest.explain.evidence import Evidence, gather, row_at
from backtest.explain.fires import as_fire, as_verdict
from backtest.explain.results import Explanation, Place, Verdict
from backtest.fires import describe_fires
from backtest.results import Fire
from harness_policy.store.sql import Database
from harness_policy.text import clipped
from harness_policy.times import format_time, to_datetime, to_micros
from policy_engine.evaluation.matches import (
    Match,
    Scope,
    cooldown_scope,
    find_matches,
    key_fields,
    target_key,
    target_of,
)
from policy_engine.evaluation.plan import Plan
from policy_engine.evaluation.replay import RuleTally, past_cooldown
from policy_engine.levels import effective_level
from policy_engine.rules.catalog import Entry
from policy_engine.rules.rule import Rule

_WIDENING = 8
_QUOTED = 48
"""How much of an expression the summary quotes."""


def explain_event(
    db: Database,
    entry: Entry,
    rule: Rule,
    place: Place,
    starts: Sequence[int],
    enforce: Collection[str],
    most_rows: int,
) -> Explanation:
    """The verdict of a replay from the first of `starts` that makes the event fire, else from the first."""
    row = row_at(db, *place)
    if (kind := KIND_OF_TYPE[row.event["type"]]) != rule.on:
        summary = f"Not evaluated: this is a {kind}, and the rule is on {rule.on}."
        return as_verdict(entry, rule, enforce, Evidence(row, False, [], []), "wrong_kind", summary)
    (evidence,) = gather(db, rule.program, [place], most_rows)

    def replayed(since: int) -> Explanation:
        fire = _cooling_fire(db, rule, enforce, row.event, place, since)
        if fire and (fire.at, fire.seq) == (row.at, row.seq):
            explained = as_fire(entry, rule, enforce, evidence, fire)
        else:
            explained = _as_no_fire(entry, rule, enforce, evidence, fire)
        explained.cooldown.replayed_since = to_datetime(since)
        return explained

    first = replayed(starts[0])
    if first.verdict == "suppressed":
        for other in map(replayed, starts[1:]):
            if other.verdict == "fired":
                other.notes.append(
                    f"Cooldowns depend on where a replay starts. From {format_time(starts[0])}, "
                    f"this match is suppressed by {first.cooldown.started_by}."
                )
                return other
    return first


def _cooling_fire(
    db: Database, rule: Rule, enforce: Collection[str], event: Mapping[str, Any], place: Place, since: int
) -> Fire | None:
    """The fire whose cooldown runs for `event` just after `place`; it may be the one at `place`."""
    level = effective_level(rule.name, rule.hash, rule.level, enforce)
    scope = cooldown_scope(rule.target, level)
    key = target_key(scope, {name: event.get(name, "") for name in key_fields(scope, rule.on)})
    matches = _deciding_matches(db, rule, scope, key, Span(since, place[0]))
    fires = [
        (match, target_of(scope, key))
        for match in past_cooldown(matches, itemgetter(0), None, rule.cooldown)
        if match[:2] <= place and place[0] < match[0] + rule.cooldown
    ]
    return describe_fires(db, rule, level, RuleTally(rule.cooldown, fires))[0] if fires else None


def _deciding_matches(db: Database, rule: Rule, scope: Scope, key: str, span: Span) -> list[Match]:
    """The latest matches for `key`, back to a pause as long as the cooldown, or else all in `span`.

    No cooldown outlasts such a pause, so what came before it cannot change what fires after it.
    """
    plan, reach, until = Plan.of(rule.program), 2 * rule.cooldown, span.until
    matches: list[Match] = []
    while True:
        since = max(span.since, span.until - reach)
        for part in reversed(cut(db, Span(since, until))):
            matches[:0] = find_matches(db, plan, scope, part).by_key.get(key, [])
        times = [since, *(match[0] for match in matches), span.until]
        if since == span.since or any(later - earlier >= rule.cooldown for earlier, later in pairwise(times)):
            return matches
        reach, until = reach * _WIDENING, since - 1


def _as_no_fire(
    entry: Entry, rule: Rule, enforce: Collection[str], evidence: Evidence, earlier: Fire | None
) -> Explanation:
    until = earlier.at + timedelta(microseconds=rule.cooldown) if earlier else None
    if evidence.matched and earlier and until:
        since, ends = format_time(to_micros(earlier.at)), format_time(to_micros(until))
        verdict: tuple[Verdict, str] = "suppressed", f"Suppressed until {ends} by the fire at {since}."
    else:
        verdict = _mismatch(evidence)
    explained = as_verdict(entry, rule, enforce, evidence, *verdict)
    explained.cooldown.started_by, explained.cooldown.until = earlier.id if earlier else None, until
    return explained


def _mismatch(evidence: Evidence) -> tuple[Verdict, str]:
    """A false condition outweighs an error, as it does in `&&`."""
    numbered = list(enumerate(evidence.conditions, 1))
    false = [(number, condition) for number, condition in numbered if condition.value is False]
    if not false:
        number, error = next((number, condition.error) for number, condition in numbered if condition.error)
        return "error", f"Error in condition {number}: {error.cause} in {clipped(error.expression, _QUOTED)}"
    number, condition = false[0]
    if len(false) > 1:
        earlier = ", ".join(str(number) for number, _ in false[:-1])
        return "no_match", f"No match: conditions {earlier} and {false[-1][0]} are false."
    expression, values = condition.expression, []
    for reading in (evidence.aggregates[index] for index in condition.aggregates):
        expression = expression.replace(reading.call, f"{reading.function}(…)", 1)
        value = "an error" if reading.value is None else str(reading.value).lower()
        values.append(f"{reading.function} is {value}")
    where = f", where {' and '.join(values)}." if values else ""
    return "no_match", f"No match: condition {number} is false: {clipped(expression, _QUOTED)}{where}"
