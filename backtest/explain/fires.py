"""Explanations of fires that a backtest has found."""

from collections.abc import Collection, Sequence
from datetime import timedelta

from aggregates.journal import Span
from aggregates.slices import cut
from aggregates.sql import Database
from aggregates.times import format_duration, to_micros
from aggregates.windows import AFTER_EVENTS
from backtest.explain.evidence import Evidence, gather
from backtest.explain.places import Place
from backtest.explain.results import Cooldown, Explanation, Verdict
from backtest.explain.standing import level_reason, mode_of
from backtest.results import Fire
from policy_engine.authority import effective_level
from policy_engine.evaluation.targets import key_fields, target_key
from policy_engine.rules.catalog import Entry
from policy_engine.rules.rule import Rule

_ROWS_PER_SLICE = 2_000_000
"""More than in a replay, since few of the rows are subjects."""


def explain_fires(
    db: Database, entry: Entry, fires: Sequence[Fire], enforce: Collection[str], most_rows: int
) -> list[Explanation]:
    """One for each of the entry's `fires`, with no replay. Each aggregate lists its latest `most_rows`."""
    rule = entry.file.rule
    if not rule or not fires:
        return []
    places = [(to_micros(fire.at), fire.seq or AFTER_EVENTS) for fire in fires]
    found: dict[Place, Evidence] = {}
    for span in cut(db, Span(min(places)[0], max(places)[0]), _ROWS_PER_SLICE):
        if inside := [place for place in places if span.since <= place[0] <= span.until]:
            found.update(zip(inside, gather(db, rule.program, inside, most_rows), strict=True))
    return [
        as_fire(entry, rule, enforce, found[place], fire) for fire, place in zip(fires, places, strict=True)
    ]


def as_fire(
    entry: Entry, rule: Rule, enforce: Collection[str], evidence: Evidence, fire: Fire
) -> Explanation:
    summary = "Fired: the rule matched, and no cooldown was running."
    if not fire.target:
        summary = f"Fired, but the event has no {rule.target} to act on."
    if entry.silenced:
        summary = "Fired in the replay only: the rule is disabled."
    explained = as_verdict(entry, rule, enforce, evidence, "fired", summary)
    explained.fire_id, explained.message = fire.id, fire.message
    explained.cooldown.until = fire.at + timedelta(microseconds=rule.cooldown)
    return explained


def as_verdict(
    entry: Entry, rule: Rule, enforce: Collection[str], evidence: Evidence, verdict: Verdict, summary: str
) -> Explanation:
    """What every explanation holds, whatever its verdict."""
    mode, mode_reason = mode_of(entry)
    return Explanation(
        rule=rule.name,
        description=rule.description,
        source=entry.source,
        hash=rule.hash,
        on=rule.on,
        verdict=verdict,
        summary=summary,
        fire_id=None,
        message=None,
        row=evidence.row,
        conditions=evidence.conditions,
        aggregates=evidence.aggregates,
        target=rule.target,
        key=key_of(rule, evidence),
        cooldown=Cooldown(length=format_duration(rule.cooldown)),
        mode=mode,
        mode_reason=mode_reason,
        declared_level=rule.level,
        level=effective_level(rule.name, rule.hash, rule.level, enforce),
        level_reason=level_reason(rule, enforce),
    )


def key_of(rule: Rule, evidence: Evidence) -> str:
    fields = {name: evidence.row.event.get(name, "") for name in key_fields(rule.target, rule.on)}
    return target_key(rule.target, fields)
