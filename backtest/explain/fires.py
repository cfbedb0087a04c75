"""Explanations of fires, whether a backtest found them or the service logged them."""

from collections.abc import Collection, Sequence
from datetime import timedelta

from aggregates.journal import Span, as_it_was, cut
from aggregates.pruning import pruning
from aggregates.windows import AFTER_EVENTS
from backtest.explain.authority import level_reason, mode_of
from backtest.explain.evidence import Evidence, gather
from backtest.explain.results import Cooldown, Explanation, Place, Verdict
from backtest.results import Fire
from harness_policy.errors import RefusedError
from harness_policy.store.sql import Database, scalar
from harness_policy.times import format_duration, to_micros
from policy_engine.evaluation.matches import key_fields, target_key
from policy_engine.levels import effective_level
from policy_engine.live.fire_log import LiveFire, time_when_fired
from policy_engine.live.running import enforce_list_at, stored_versions
from policy_engine.rules.catalog import Entry
from policy_engine.rules.load import load_rule
from policy_engine.rules.rule import Rule
from policy_engine.rules.source import RuleText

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


_ONLY_THE_LOG = "`harness rules fires --json` has what was logged"


def explain_logged(db: Database, fire: LiveFire, catalog: Sequence[Entry], most_rows: int) -> Explanation:
    values, time = fire.model_dump(), to_micros(fire.at)
    text = next((each.text for each in stored_versions(db, (fire.rule, fire.hash))), "")
    entry = _loaded_version(fire, catalog) or Entry(
        "history", load_rule(RuleText(path=f"{fire.rule}.toml", text=text)), False
    )
    if not (rule := entry.file.rule):
        raise RefusedError(f'that version of "{fire.rule}" no longer loads; {_ONLY_THE_LOG}')
    time = time_when_fired(db, fire.seq)
    with as_it_was(db, fire.seq):
        if rule.on != "tick" and not scalar(db, "SELECT count(*) FROM journal WHERE seq = $seq", values):
            raise RefusedError(f"the event of this fire has been pruned from the journal; {_ONLY_THE_LOG}")
        place = time, AFTER_EVENTS if rule.on == "tick" else fire.seq
        (evidence,) = gather(db, rule.program, [place], most_rows)
    as_found = Fire(**fire.model_dump(include=set(Fire.model_fields)))
    explained = as_fire(entry, rule, enforce_list_at(db, fire.seq), evidence, as_found)
    explained.summary = "Fired live: the rule matched, and no cooldown was running."
    if not fire.target:
        explained.summary = f"Fired live, but the event has no {rule.target} to act on."
    explained.mode, explained.level, explained.action = fire.mode, fire.level, fire.action
    explained.mode_reason = "the fire was logged, and nothing was done" if fire.mode == "shadow" else None
    explained.notes.append("The mode, the level and the enforce list are those of the time of the fire.")
    if entry.source == "history":
        explained.notes.append("The rule has changed or gone since. This is the version that fired.")
    reach = max((call.window for call in rule.program.aggregates), default=0)
    if time - reach < pruning(db).before:
        explained.notes.append(f"Part of its windows has been pruned, so values may differ; {_ONLY_THE_LOG}.")
    elif not evidence.matched or [each.value for each in evidence.aggregates] != fire.aggregates:
        explained.notes.append("These values are not the logged ones; run `harness rules verify`.")
    return explained


def _loaded_version(fire: LiveFire, catalog: Sequence[Entry]) -> Entry | None:
    for entry in catalog:
        for each in (entry, entry.replaces):
            if each and (rule := each.file.rule) and (rule.name, rule.hash) == (fire.rule, fire.hash):
                return each
    return None
