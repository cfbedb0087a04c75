"""The sentences and figures that every report gives for a backtest."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from pathlib import Path
from typing import Protocol

from aggregates.details import FireDetails
from backtest.results import Backtest, Fire, Outcomes, RuleBacktest, Unseen
from harness_policy.text import clipped, counted
from harness_policy.times import DAY, MINUTE, format_duration, to_micros

_ROW_NOUNS = {
    "call": "call",
    "turn_end": "turn",
    "run_event": "run event",
    "graph_event": "graph event",
    "fact_event": "fact event",
    "tick": "tick",
}
_TARGET_PLURALS = {"harness": "harnesses"}
_SMALLEST_RATE = 0.01
_MOST_OUTCOMES = 3
_MOST_TEXT = 300
_MOST_NAME = 120

NO_THRESHOLD = "Nothing to sweep: the rule compares no aggregate with a number."


class _Call(Protocol):
    commands: list[str]
    args: list[str]


def moment(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M:%S}"


def minute(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M}"


def length(span: timedelta) -> str:
    """Rounded to what a reader cares about: days, else minutes, else seconds."""
    micros = span // timedelta(microseconds=1)
    if micros >= 3 * DAY:
        return counted(round(micros / DAY), "day")
    return format_duration(round(micros / MINUTE) * MINUTE if micros >= MINUTE else micros)


def period(result: Backtest) -> str:
    return (
        f"{minute(result.since)} to {minute(result.until)} UTC "
        f"({length(result.until - result.since)}, {counted(result.rows, 'event')})"
    )


def fires_per_day(result: Backtest, rule: RuleBacktest) -> float:
    """A span shorter than a day counts as one, so that a short history is not blown up."""
    return len(rule.fires) * DAY / max(DAY, to_micros(result.until) - to_micros(result.since))


def rate(per_day: float) -> str:
    if 0 < per_day < _SMALLEST_RATE:
        return f"<{_SMALLEST_RATE}"
    return f"{per_day:,.0f}" if per_day >= 10 else f"{round(per_day, 2 if per_day < 1 else 1):g}"


def target_count(rule: RuleBacktest) -> int:
    return len({fire.target for fire in rule.fires} - {""})


def by_silence(rules: Iterable[RuleBacktest]) -> dict[str, list[str]]:
    """The names of rules that did not fire, by why. Those with one reason share a sentence."""
    names: dict[str, list[str]] = {}
    for rule in rules:
        names.setdefault(silence(rule) or no_fires(rule), []).append(rule.rule)
    return names


def no_fires(rule: RuleBacktest) -> str:
    if rule.unseen:
        return "Unverified: this history cannot show whether it would have fired."
    return f"No fires in {counted(rule.rows, _ROW_NOUNS[rule.on])}."


def frequency(result: Backtest, rule: RuleBacktest) -> str:
    """How often the rule fired, or that it did not."""
    if not rule.fires:
        return no_fires(rule)
    where = _targets(rule, target_count(rule))
    text = f"{counted(len(rule.fires), 'fire')}, {rate(fires_per_day(result, rule))} a day, on {where}."
    if rule.suppressed:
        more = counted(rule.suppressed, "more match", "more matches")
        text += f" The {rule.cooldown} cooldown suppressed {more}."
    if keyless := sum(not fire.target for fire in rule.fires):
        text += f" {counted(keyless, 'fire')} had no {rule.target} to act on."
    return text


def interruptions(rule: RuleBacktest) -> str:
    """How much of the agents' work the rule would have answered once enforced, or ""."""
    if not (found := rule.interruptions) or not rule.fires:
        return ""
    noun, verb = _ROW_NOUNS[rule.on], "interrupted" if rule.declared_level.interrupts else "advised on"
    text = (
        f"Enforced, it would have {verb} {len(rule.fires):,} of {counted(rule.rows, noun)} "
        f"({rate(found.per_thousand)} in 1,000), in {found.sessions:,} of "
        f"{counted(found.all_sessions, 'session')}."
    )
    if rule.on == "call":
        text += f" The person had refused {found.refused_by_person:,} of those calls themselves."
    return text


def silence(rule: RuleBacktest) -> str:
    """Why the rule had no chance to fire, in all of the span or in a part, or ""."""
    if rule.unseen:
        return unseen(rule.unseen)
    return f"This span has no {rule.missing.events}. {rule.missing.source}" if rule.missing else ""


def unseen(calls: Unseen) -> str:
    sentences, textless = [], counted(calls.without_text, "call")
    if calls.withheld:
        sentences.append(
            f"The rule reads command text, which is withheld from this caller for {textless}. "
            "The operator can allow it with share_commands under [sources]."
        )
    elif calls.without_text:
        sentences.append(
            f"The rule reads command text, which this history lacks for {textless}. "
            "Transcripts that still exist bring it, unless [sources] has commands = false; a snapshot has it "
            "only if it was exported with --commands."
        )
    if calls.without_start:
        sentences.append(
            f"The rule never saw {counted(calls.without_start, 'call')} whose start was not recorded. "
            "Transcripts that still exist bring the starts; a native source sends them with the type call."
        )
    return " ".join(sentences)


def power(rule: RuleBacktest) -> str:
    """What a fire would do, and what stands between the rule and its declared level."""
    if rule.level != rule.declared_level:
        return (
            f"A fire {'only ' * rule.level.notifies}{rule.level.effect(rule.target)}. If the enforce list in "
            f"policy.toml names this version of the rule, it also {rule.declared_level.effect(rule.target)}."
        )
    listed = " The operator's enforce list allows that." if rule.level.needs_listing else ""
    return f"A fire {rule.level.effect(rule.target)}.{listed}"


def warnings(rule: RuleBacktest) -> list[str]:
    """Those about the rule's text, after one about the cost that it cannot see."""
    if not rule.unpriced_models:
        return rule.warnings
    models = ", ".join(filter(None, rule.unpriced_models)) or counted(len(rule.unpriced_models), "model")
    return [f"cost_cents leaves out the use of {models}, for which no price is known", *rule.warnings]


def level(rule: RuleBacktest) -> str:
    return (
        rule.level
        if rule.level == rule.declared_level
        else f"{rule.level} ({rule.declared_level} if enforced)"
    )


def reaching_agents(rules: Iterable[RuleBacktest]) -> int:
    """How many of their fires act on an agent at the declared level. A hold needs a target for that."""
    return sum(
        rule.declared_level.answers or (rule.declared_level.holds and bool(fire.target))
        for rule in rules
        for fire in rule.fires
    )


def command_text(call: _Call) -> str:
    """On one line, but not yet printable."""
    return clipped(" ; ".join(call.commands) or " ".join(call.args), _MOST_TEXT)


def call_text(details: FireDetails) -> str:
    """Without command text, a shell call goes by its programs."""
    if details.commands:
        return command_text(details)
    inputs = command_text(details) or ", ".join(details.programs or details.paths)
    return clipped(" ".join(filter(None, (details.tool, inputs))), _MOST_TEXT)


def failing_text(details: FireDetails, at: datetime | None = None) -> str:
    """With the fire's time, it says how long before it each check last failed."""

    def age(failed: datetime) -> str:
        return f" ({length(at - failed)} earlier)" if at and at - failed >= timedelta(seconds=1) else ""

    return ", ".join(clipped(check.name, _MOST_NAME) + age(check.at) for check in details.failing_checks)


def transcript_text(details: FireDetails) -> str:
    """As an editor takes it."""
    if not (place := details.transcript):
        return ""
    path = Path(place.path)
    return f"{'~' / path.relative_to(Path.home()) if path.is_relative_to(Path.home()) else path}:{place.line}"


def detail_lines(details: FireDetails | None, at: datetime) -> dict[str, str]:
    """By label, what there is to say of a fire at that time. The texts are not yet printable."""
    if not details:
        return {}
    call, failing = call_text(details), failing_text(details, at)
    lines = {
        "Call": call + f" ({details.result})" * (details.result in ("failed", "denied")),
        # A bare name says nothing: most are the `cat` that holds a commit's message.
        "With": clipped(" ; ".join(each for each in details.other_commands if " " in each), _MOST_NAME),
        "Failing": "" if failing == call else failing,
        "Source": transcript_text(details),
    }
    return {label: text for label, text in lines.items() if text}


def gist(rule: RuleBacktest, fire: Fire) -> str:
    """What happened. The message of a rule that answers agents is advice for them, and does not say."""
    return rule.description if rule.declared_level.answers else fire.message


def place(fire: Fire) -> str:
    where = f"{fire.repo}@{fire.branch}" if fire.repo and fire.branch else fire.repo or fire.harness
    return where and f"in {clipped(where, _MOST_NAME)}"


def strength(rule: RuleBacktest) -> str:
    return rule.declared_level + " if enforced" * (rule.level != rule.declared_level)


def hold_heading(rule: RuleBacktest) -> str:
    """The heading of the column of hold spans, or "" if there is none."""
    if not any(fire.hold for fire in rule.fires):
        return ""
    return "Held for" if rule.enforced else "Hold, if enforced"


def hold_length(rule: RuleBacktest, fire: Fire) -> str:
    if fire.hold is None:
        return ""
    if fire.hold.until is None:
        return "past the span's end" if rule.aggregate_calls else "until cleared"
    return length(fire.hold.until - fire.hold.since)


def prominence(rule: RuleBacktest) -> tuple[int, int]:
    """Reports begin with the rules that changed most, then those that fired most."""
    return len(rule.gained or ()) + len(rule.lost or ()), len(rule.fires)


def baseline(rule: RuleBacktest) -> str:
    """What the rule was compared against, or ""."""
    if not (other := rule.against):
        return ""
    name = f"{other.rule}@{other.hash[:8]}"
    return f"the file's {name}" if other.source == "file" else f"the {other.source} rule {name}"


def change(rule: RuleBacktest) -> str:
    """How the fires differ from the baseline's, or "" without one."""
    if rule.gained is None or rule.lost is None or rule.kept is None:
        return ""
    if not rule.gained and not rule.lost:
        return f"No fire gained or lost, {rule.kept:,} kept."
    text = (
        f"{counted(len(rule.gained), 'fire')} gained, {len(rule.lost):,} lost, {rule.kept:,} kept "
        f"({len(rule.lost) + rule.kept:,} before, {len(rule.fires):,} now)."
    )
    if moved := {fire.target for fire in rule.gained} & {fire.target for fire in rule.lost}:
        text += f" On {_targets(rule, len(moved))} it still fires, but at another event."
    return text


def _targets(rule: RuleBacktest, count: int) -> str:
    return (
        "the fleet"
        if rule.target == "fleet"
        else counted(count, rule.target, _TARGET_PLURALS.get(rule.target, ""))
    )


def changed_settings(rule: RuleBacktest) -> str:
    """What differs from the baseline beside the expression, or "". A new level changes no fire."""
    if not (other := rule.against):
        return ""
    settings = {
        "Level": (other.declared_level, rule.declared_level),
        "Kind": (other.on, rule.on),
        "Target": (other.target, rule.target),
        "Cooldown": (other.cooldown, rule.cooldown),
    }
    changed = [f"{name} was {old}, is {new}." for name, (old, new) in settings.items() if old != new]
    if other.instruction and rule.instruction and other.instruction != rule.instruction:
        changed.append(f'The message to agents was "{other.instruction}", is "{rule.instruction}".')
    return " ".join(changed)


def all_outcomes(result: Backtest) -> str:
    """How the span's runs ended, or "" if it has none."""
    runs = _runs(result.outcomes)
    if not runs:
        return ""
    if not result.outcomes.known:
        return (
            f"No run has a known outcome ({counted(runs, 'run')} still open, or closed without one as in "
            "transcripts), so fires cannot be set beside how runs ended."
        )
    return f"All runs: {_split(result.outcomes)}."


def fired_outcomes(result: Backtest, rule: RuleBacktest) -> str:
    """How the runs that the rule fired on ended, or "" where `all_outcomes` says all there is to say."""
    fired = rule.outcomes
    if fired.at_close and not _runs(fired):
        return "It fires only once a run has closed, so it predicts nothing about how runs end."
    if not result.outcomes.known or not _runs(fired):
        return ""
    text = f"Its runs: {_split(fired, result.outcomes)}."
    if fired.median_lead_seconds is not None:
        text += (
            f" First fire: a median {length(timedelta(seconds=fired.median_lead_seconds))} before the end."
        )
    if fired.at_close:
        text += (
            f" On {counted(fired.at_close, 'more run')} it fired only at the close, which predicts nothing."
        )
    return text


def _runs(outcomes: Outcomes) -> int:
    return sum(outcomes.known.values()) + outcomes.unknown


def _split(outcomes: Outcomes, beside: Outcomes | None = None) -> str:
    """Shares are of the runs with a known outcome."""
    shown = list(outcomes.known)[:_MOST_OUTCOMES]
    parts = [
        f"{outcomes.known[name]:,} {clipped(name, 40)} ({_share(outcomes, name)}"
        + (f" vs {_share(beside, name)}{' of all runs' * (name == shown[0])})" if beside else ")")
        for name in shown
    ]
    if others := sum(runs for name, runs in outcomes.known.items() if name not in shown):
        parts.append(f"{others:,} other")
    if outcomes.unknown:
        parts.append(f"{outcomes.unknown:,} unknown")
    return ", ".join(parts)


def _share(outcomes: Outcomes, name: str) -> str:
    share = outcomes.known.get(name, 0) / sum(outcomes.known.values())
    return "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def fires_over_time(result: Backtest, fires: list[Fire], most_bars: int) -> tuple[int, dict[datetime, int]]:
    """The days that each bar covers, and each bar's first UTC day with its count."""
    first = result.since.replace(hour=0, minute=0, second=0, microsecond=0)
    days = (result.until - first).days + 1
    days_per_bar = -(-days // most_bars)
    counts = [0] * -(-days // days_per_bar)
    for fire in fires:
        counts[(fire.at - first).days // days_per_bar] += 1
    return days_per_bar, {
        first + timedelta(days=bar * days_per_bar): count for bar, count in enumerate(counts)
    }
