"""Turning one rule file into a rule, or into the problems that disable it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated, Literal, Self

from pydantic import Field, ValidationError, field_validator

from aggregates.schema import Kind
from harness_policy.errors import did_you_mean
from harness_policy.models import Duration, Model, findings
from harness_policy.text import printable
from harness_policy.times import DAY, HOUR, MINUTE
from harness_policy.toml import TomlError, key_offset, line_and_column, parse_toml, value_offset
from policy_engine.cel.errors import CelError
from policy_engine.cel.lint import late_stops
from policy_engine.cel.program import compile_expression
from policy_engine.cel.restrict import restricted
from policy_engine.levels import RULE_NAME, Level
from policy_engine.rules import message
from policy_engine.rules.rule import Rule, Target
from policy_engine.rules.source import MAX_RULE_BYTES, RuleText

Reason = Literal["schema", "compile", "cost_estimate", "duplicate_name", "lint"]

_CONTEXT = 50
"""How many characters of a long line are shown on each side of the fault."""


class Problem(Model):
    """An error or a warning at one place in a rule file."""

    reason: Reason
    """Why the rule is disabled, or `lint` for a warning."""
    message: str
    line: int = 1
    column: int = 1
    excerpt: str = ""
    """The line, and under it carets that point at the fault."""

    @classmethod
    def at(cls, reason: Reason, message: str, text: str, start: int, end: int = 0) -> Self:
        line, column = line_and_column(text, start)
        whole = text.split("\n")[line - 1].replace("\t", " ")
        before, rest = whole[: column - 1], whole[column - 1 :]
        before = printable("…" + before[-_CONTEXT:] if len(before) > 2 * _CONTEXT else before)
        shown = printable(rest[:_CONTEXT] + "…" if len(rest) > 2 * _CONTEXT else rest)
        carets = "^" * max(1, min(end - start, len(shown)))
        excerpt = f"{before}{shown}\n{' ' * len(before)}{carets}"
        return cls(reason=reason, message=message, line=line, column=column, excerpt=excerpt)


@dataclass(frozen=True)
class RuleFile:
    """What loading one file gave. `rule` is None exactly when there are errors."""

    origin: RuleText
    rule: Rule | None = None
    errors: tuple[Problem, ...] = ()
    warnings: tuple[Problem, ...] = ()

    @property
    def name(self) -> str:
        return self.origin.stem


class _Keys(Model):
    name: str
    description: Annotated[str, Field(max_length=200)]
    on: Kind
    when: str
    level: Level
    target: Target
    cooldown: Duration = HOUR
    message: Annotated[str, Field(max_length=280)]

    @field_validator("name")
    @classmethod
    def _is_a_name(cls, name: str) -> str:
        if not re.fullmatch(RULE_NAME, name):
            raise ValueError("use up to 63 lower-case letters, digits and hyphens, starting with a letter")
        return name

    @field_validator("description")
    @classmethod
    def _is_one_line(cls, description: str) -> str:
        if len(description.strip().splitlines()) != 1:
            raise ValueError("say in one line what the rule catches")
        return description.strip()

    @field_validator("cooldown")
    @classmethod
    def _is_in_range(cls, cooldown: int) -> int:
        if not MINUTE <= cooldown <= 7 * DAY:
            raise ValueError("choose a duration from 1m to 7d")
        return cooldown


def load_rule(origin: RuleText) -> RuleFile:
    """Never raises: a faulty file disables itself alone."""
    text = origin.text
    if origin.fault or len(text) > MAX_RULE_BYTES:
        fault = origin.fault or f"the file is larger than {MAX_RULE_BYTES:,} bytes"
        return RuleFile(origin, errors=(Problem(reason="schema", message=fault),))
    try:
        document = parse_toml(text)
        if "case" in document and "when" not in document:
            said = "this is a test file, not a rule; `harness rules test` checks and runs it"
            return RuleFile(origin, errors=(Problem(reason="schema", message=said),))
        keys = _Keys.model_validate(document)
    except TomlError as error:
        return RuleFile(origin, errors=(Problem.at("schema", str(error), text, error.offset),))
    except ValidationError as error:
        return RuleFile(origin, errors=tuple(_key_problems(error, text)))

    errors = [_at_value("schema", said, text, key) for key, said in _conflicts(keys, origin.stem)]
    try:
        program = compile_expression(keys.when, keys.on)
    except CelError as error:
        errors.append(_in_string(error.reason, error.message, text, "when", error.start, error.end))
    if errors:
        return RuleFile(origin, errors=tuple(errors))

    rule = Rule(keys.name, keys.description, program, keys.level, keys.target, keys.cooldown, keys.message)
    warnings = tuple(_warnings(rule, text))
    if scope := origin.scope:
        rule = replace(rule, program=restricted(program, tuple(scope.only)), scope=scope)
    return RuleFile(origin, rule, warnings=warnings)


def _key_problems(error: ValidationError, text: str) -> Iterator[Problem]:
    for (keys, said), fault in list(zip(findings(error, _Keys), error.errors(), strict=True))[:10]:
        if fault["type"] == "missing":
            yield Problem(reason="schema", message=said)
        elif fault["type"] == "extra_forbidden":
            start = key_offset(text, keys)
            yield Problem.at("schema", said, text, start, start + len(keys[0]))
        else:
            yield _at_value("schema", said, text, keys[0])


def _conflicts(keys: _Keys, stem: str) -> Iterator[tuple[str, str]]:
    if keys.name != stem:
        yield "name", f'the rule is named "{keys.name}" and its file "{stem}"; give both the same name'
    if keys.target == "node" and keys.level.holds:
        yield "level", 'a node cannot be held or stopped; use level "notify", or target "run" or "harness"'
    if keys.target == "repo" and keys.level.holds:
        yield "level", 'a repo cannot be held or stopped; use level "deny", or target "run" or "harness"'
    if keys.level.answers and keys.on not in keys.level.answers_on:
        kinds = " or ".join(f'on = "{kind}"' for kind in keys.level.answers_on)
        yield "level", f'level "{keys.level}" answers an agent that is waiting, so it needs {kinds}'
    if keys.target == "fleet" and keys.level is not Level.NOTIFY:
        yield "level", 'a rule with target "fleet" can only notify; use level "notify"'


def _warnings(rule: Rule, text: str) -> Iterator[Problem]:
    late = late_stops(rule.program.root, rule.on) if rule.level.stops else ()
    for finding in (*rule.program.warnings, *late):
        yield _in_string("lint", finding.message, text, "when", finding.start, finding.end)
    if rule.on == "tick" and rule.target != "fleet":
        said = f'a tick has no {rule.target}, so this rule fires without acting; use target "fleet"'
        yield _at_value("lint", said, text, "target")
    for found in message.PLACEHOLDER.finditer(rule.message):
        if found[1] not in message.NAMES:
            hint = did_you_mean(found[1], message.NAMES) or f"; the names are {', '.join(message.NAMES)}"
            yield _in_string("lint", f"{found[0]} is not replaced{hint}", text, "message", *found.span())
        elif found[1] == "count" and not rule.program.aggregates:
            said = "{{count}} is empty, since the rule has no aggregate"
            yield _in_string("lint", said, text, "message", *found.span())


def _at_value(reason: Reason, said: str, text: str, key: str) -> Problem:
    return Problem.at(reason, said, text, value_offset(text, key))


def _in_string(reason: Reason, said: str, text: str, key: str, start: int, end: int) -> Problem:
    return Problem.at(reason, said, text, value_offset(text, key, start), value_offset(text, key, end))


class RuleCheck(Model):
    """Whether one rule file loads, with its problems."""

    rule: str
    path: str
    ok: bool
    hash: str | None
    errors: list[Problem]
    warnings: list[Problem]

    @classmethod
    def of(cls, file: RuleFile) -> Self:
        return cls(
            rule=file.name,
            path=file.origin.path,
            ok=file.rule is not None,
            hash=file.rule.hash if file.rule else None,
            errors=list(file.errors),
            warnings=list(file.warnings),
        )


class Lint(Model):
    """The checks of several rule files."""

    ok: bool
    rules: list[RuleCheck]
