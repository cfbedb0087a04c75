"""Explaining a fire, whether a backtest found it or the service logged it, and why an event gave none."""

from collections.abc import Collection, Mapping, Sequence
from datetime import timedelta
from itertools import pairwise
from operator import itemgetter
from typing import Any

from aggregates.command_text import text_access, text_of
from aggregates.journal import Span, as_it_was, cut
from aggregates.pruning import pruning
from aggregates.windows import AFTER_EVENTS
from backtest.explain.authority import level_reason, mode_of
from backtest.explain.conditions import wrong_kind
from backtest.explain.evidence import Evidence, details_by_id, gather, row_at
from backtest.explain.results import Cooldown, Explanation, JournalRow, Place, Verdict
from backtest.fires import describe_fires
from backtest.results import Fire
from backtest.wording import moment
from harness_policy.errors import RefusedError
from harness_policy.store.sql import Database, scalar
from harness_policy.text import clipped
from harness_policy.times import format_duration, format_time, to_datetime, to_micros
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
from policy_engine.levels import Action, effective_level
from policy_engine.live.allowances import allowances_at
from policy_engine.live.fire_log import LiveFire, time_when_fired
from policy_engine.live.fire_views import JudgedFire
from policy_engine.live.running import enforce_list_at, stored_versions
from policy_engine.rules.catalog import Entry
from policy_engine.rules.load import RuleFile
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


def add_details(db: Database, rule: Rule | None, fires: Sequence[Fire] | Sequence[JudgedFire]) -> None:
    """Without their rule, fires get all but the failing checks and the order of their commands."""
    program = rule.program if rule else None
    filled = {index for fire in fires for index, value in enumerate(fire.aggregates) if value}
    found = details_by_id(db, program, [fire.event_id for fire in fires], filled) if fires else {}
    for fire in fires:
        fire.details = found.get(fire.event_id)


def add_logged_details(db: Database, fires: Sequence[JudgedFire]) -> None:
    """From the journal as it is now, which is far quicker than as it was at each."""
    for version in {(fire.rule, fire.hash) for fire in fires}:
        own = [fire for fire in fires if (fire.rule, fire.hash) == version]
        add_details(db, _stored_version(db, version).file.rule, own)


def _stored_version(db: Database, version: tuple[str, str]) -> Entry:
    missing = RuleFile(RuleText(path=f"{version[0]}.toml"))
    return Entry("history", next((each.load() for each in stored_versions(db, version)), missing), False)


def as_fire(
    entry: Entry, rule: Rule, enforce: Collection[str], evidence: Evidence, fire: Fire
) -> Explanation:
    summary = f"Fired: {_matched(rule)}."
    if not fire.target:
        summary = f"Fired, but the event has no {rule.target} to act on."
    if entry.silenced:
        summary = "Fired in the replay only: the rule is disabled."
    explained = as_verdict(entry, rule, enforce, evidence, "fired", summary)
    explained.fire_id, explained.message = fire.id, fire.message
    if rule.fire_cooldown:
        explained.cooldown.until = fire.at + timedelta(microseconds=rule.fire_cooldown)
    return explained


def _matched(rule: Rule) -> str:
    return "the rule matched" + ", and no cooldown was running" * bool(rule.fire_cooldown)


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
        details=evidence.details,
    )


def key_of(rule: Rule, evidence: Evidence) -> str:
    fields = {name: evidence.row.event.get(name, "") for name in key_fields(rule.target, rule.on)}
    return target_key(rule.target, fields)


_ONLY_THE_LOG = "`harness rules fires --json` has what was logged"


def explain_logged(db: Database, fire: LiveFire, catalog: Sequence[Entry], most_rows: int) -> Explanation:
    values, time = fire.model_dump(), to_micros(fire.at)
    entry = _loaded_version(fire, catalog) or _stored_version(db, (fire.rule, fire.hash))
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
    explained.summary = f"Fired live: {_matched(rule)}."
    if not fire.target:
        explained.summary = f"Fired live, but the event has no {rule.target} to act on."
    explained.mode, explained.level, explained.action = fire.mode, fire.level, fire.action
    explained.mode_reason = "the fire was logged, and nothing was done" if fire.mode == "shadow" else None
    explained.notes.append("The mode, the level and the enforce list are those of the time of the fire.")
    explained.notes += _allowance_notes(db, fire)
    if entry.source == "history":
        explained.notes.append("The rule has changed or gone since. This is the version that fired.")
    explained.notes += notes_on_text(db, rule, evidence.row)
    reach = max((call.window for call in rule.program.aggregates), default=0)
    if time - reach < pruning(db).before:
        explained.notes.append(f"Part of its windows has been pruned, so values may differ; {_ONLY_THE_LOG}.")
    elif not evidence.matched or [each.value for each in evidence.aggregates] != fire.aggregates:
        explained.notes.append("These values are not the logged ones; run `harness rules verify`.")
    return explained


def notes_on_text(db: Database, rule: Rule, row: JournalRow) -> list[str]:
    """Why the explanation of a rule that reads command text shows none."""
    if not rule.program.text_fields or "tool" not in row.event or any(text_of(row.event).values()):
        return []
    notes = {
        "hidden": "Command text is not shared with this caller, so the rule was replayed without it.",
        "judged": "The rule saw any command text that the call has; it is left out here.",
        "shown": "The journal has no command text for this call.",
    }
    return [notes[text_access(db)]]


def _allowance_notes(db: Database, fire: LiveFire) -> list[str]:
    notes = []
    for each in allowances_at(db, fire.seq) if fire.action.refuses or fire.action is Action.ALLOWED else ():
        given = f"The operator allowed this call at {moment(to_datetime(each.given_us))}"
        if each.seq != fire.seq:
            notes.append(f"{given}, after the fire {each.fire_id}.")
        elif each.used_us:
            notes.append(f"{given}. It was let through at {moment(to_datetime(each.used_us))}.")
        else:
            notes.append(f"{given}, for an hour. The agent has not used that.")
    return notes


def _loaded_version(fire: LiveFire, catalog: Sequence[Entry]) -> Entry | None:
    for entry in catalog:
        for each in (entry, entry.replaces):
            if each and (rule := each.file.rule) and (rule.name, rule.hash) == (fire.rule, fire.hash):
                return each
    return None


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
    if what := wrong_kind(rule.on, row.event):
        summary = f"Not evaluated: {what}, and the rule is on {rule.on}."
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
        for match in past_cooldown(matches, itemgetter(0), None, rule.fire_cooldown)
        if match[:2] == place or (match[:2] < place and place[0] < match[0] + rule.fire_cooldown)
    ]
    return describe_fires(db, rule, level, RuleTally(rule.fire_cooldown, fires))[0] if fires else None


def _deciding_matches(db: Database, rule: Rule, scope: Scope, key: str, span: Span) -> list[Match]:
    """The latest matches for `key`, back to a pause as long as the cooldown, or else all in `span`.

    No cooldown outlasts such a pause, so what came before it cannot change what fires after it.
    """
    plan, reach, until = Plan.of(rule.program), 2 * rule.fire_cooldown, span.until
    matches: list[Match] = []
    while True:
        since = max(span.since, span.until - reach)
        for part in reversed(cut(db, Span(since, until))):
            matches[:0] = find_matches(db, plan, scope, part).by_key.get(key, [])
        times = [since, *(match[0] for match in matches), span.until]
        if since == span.since or any(
            later - earlier >= rule.fire_cooldown for earlier, later in pairwise(times)
        ):
            return matches
        reach, until = reach * _WIDENING, since - 1


def _as_no_fire(
    entry: Entry, rule: Rule, enforce: Collection[str], evidence: Evidence, earlier: Fire | None
) -> Explanation:
    until = earlier.at + timedelta(microseconds=rule.fire_cooldown) if earlier else None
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
