"""The `enforce` line that set-up suggests, and where in policy.toml it goes. The operator pastes it."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from backtest.results import Backtest, RuleBacktest
from harness_policy.models import Model
from harness_policy.toml import TomlError, parse_toml
from policy_engine.levels import Level, enforced_name
from policy_service.config.settings import Config

FIRES_PER_THOUSAND = 1.5
"""The noise budget of one rule, in calls."""
INTERRUPTIONS_PER_THOUSAND = 3.0
"""That of all the rules that refuse a call or ask about it."""
LEAST_CALLS = 2000
"""A shorter history has the budget of this many, since a fire or two there may well be true ones."""

_KEY = re.compile(r"""\s*((?:[\w"']+\s*\.\s*)*["']?enforce["']?)\s*=""")
_TABLE = "[memory.rules]"


class TriedRule(Model):
    """What a rule would have done on the history."""

    rule: str
    level: Level
    """As declared."""
    fires: int
    suggested: bool
    why_not: str = ""
    """Empty also for a rule whose level needs no entry."""


class Paste(Model):
    """Text for policy.toml, and its place."""

    text: str
    after_line: int | None
    """It goes below this many lines. Null if the file is laid out so that it must be merged by hand."""
    replaces: int = 0
    """How many lines it replaces there."""
    is_last: bool = False
    """Whether that is the end of the file."""


def calls_in(backtest: Backtest) -> int:
    return max((each.rows for each in backtest.rules if each.on == "call"), default=0)


def weigh(backtest: Backtest, config: Config) -> list[TriedRule]:
    """The quietest rules get the shared budget first, after those that are listed already."""
    thousands = max(calls_in(backtest), LEAST_CALLS) / 1000
    listed, left = (
        set(map(enforced_name, config.memory.rules.enforce)),
        INTERRUPTIONS_PER_THOUSAND * thousands,
    )
    tried = []
    for rule in sorted(
        backtest.rules, key=lambda each: (each.rule not in listed, len(each.fires), each.rule)
    ):
        level, fires = rule.declared_level, len(rule.fires)
        cost, why_not = fires if level.interrupts or level.stops else 0, ""
        if level.needs_listing and rule.rule not in listed:
            why_not = _objection(rule, FIRES_PER_THOUSAND * thousands, config)
            why_not = why_not or ("too many refusals with the others" if cost and cost > left else "")
        if suggested := level.needs_listing and not why_not:
            left -= cost
        tried.append(
            TriedRule(rule=rule.rule, level=level, fires=fires, suggested=suggested, why_not=why_not)
        )
    return sorted(tried, key=lambda each: each.rule)


def _objection(rule: RuleBacktest, most: float, config: Config) -> str:
    if len(rule.fires) > most:
        return "over the noise budget"
    if rule.unseen and rule.unseen.without_text and not config.sources.commands:
        return "it reads command text, which is not stored"
    # A false refusal costs one call, and a false hold all work until the operator is back.
    if rule.declared_level.holds and (rule.missing or not rule.rows):
        return "it holds, and this history cannot try it"
    return ""


def paste_for(text: str, entries: Sequence[str]) -> Paste:
    """The first edit after which the file's text has these entries, and is otherwise the same."""
    lines, value = text.removesuffix("\n").split("\n") if text else [], json.dumps(list(entries))
    wanted = parse_toml(text)
    wanted.setdefault("memory", {}).setdefault("rules", {})["enforce"] = list(entries)
    for after, replaces, pasted in _edits(lines, value):
        with suppress(TomlError):
            if parse_toml("\n".join([*lines[:after], pasted, *lines[after + replaces :]])) == wanted:
                return Paste(text=pasted, after_line=after, replaces=replaces, is_last=after == len(lines))
    return Paste(text=f"enforce = {value}", after_line=None)


def _edits(lines: Sequence[str], value: str) -> Iterator[tuple[int, int, str]]:
    for first, line in enumerate(lines):
        if key := _KEY.match(line):
            ends = (last for last in range(first, len(lines)) if "]" in lines[last])
            yield from ((first, last + 1 - first, f"{key[1]} = {value}") for last in ends)
    headers = [number for number, line in enumerate(lines, 1) if line.lstrip().startswith("[")]
    yield from ((after, 0, f"enforce = {value}") for after in (len(lines), *headers))
    yield len(lines), 0, f"{_TABLE}\nenforce = {value}"
