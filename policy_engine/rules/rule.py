"""A rule that has loaded, its hashes, and the ids of its fires."""

import json
import re
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from typing import Literal, NamedTuple

from aggregates.schema import Kind
from harness_policy.errors import UsageError
from policy_engine.cel.program import Program
from policy_engine.levels import RULE_NAME, Level
from policy_engine.rules.source import Scope

Target = Literal["run", "harness", "repo", "node", "fleet"]


@dataclass(frozen=True)
class Rule:
    """A checked rule: when it fires, on what, and at which declared level."""

    name: str
    description: str
    program: Program
    level: Level
    target: Target
    cooldown: int
    message: str
    scope: Scope | None = None

    @property
    def on(self) -> Kind:
        return self.program.kind

    @property
    def fire_cooldown(self) -> int:
        """How long a fire suppresses its target's next matches. If 0, `cooldown` spaces notifications."""
        return 0 if self.level.interrupts else self.cooldown

    @cached_property
    def hash(self) -> str:
        """Changes with what the rule does, not with how it is worded. Stored, so it must never drift."""
        instruction = (self.message,) if self.level.answers else ()
        own = _digest(self.on, self.program.normalised, self.level, self.target, self.cooldown, *instruction)
        if not self.scope:
            return own
        # A pin has digits of the first half. So it outlasts a change of `only`, and fits no other source.
        return _digest(own, self.scope.source)[:32] + _digest(*self.scope.only)[:32]

    @cached_property
    def expression_hash(self) -> str:
        """Covers only what the rule matches."""
        return _digest(self.on, self.program.normalised)


def _digest(*parts: str | int) -> str:
    return sha256(json.dumps(parts, separators=(",", ":")).encode()).hexdigest()


_HASH_DIGITS = 8
_FORM = re.compile(f"({RULE_NAME})@([0-9a-f]{{{_HASH_DIGITS}}})/(.+)", re.DOTALL)


class FireRef(NamedTuple):
    """The three parts of a fire's id."""

    rule: str
    hash_prefix: str
    event_id: str


def fire_id(rule: str, rule_hash: str, event_id: str) -> str:
    return f"{rule}@{rule_hash[:_HASH_DIGITS]}/{event_id}"


def as_fire_id(text: str) -> FireRef | None:
    return FireRef(*found.groups()) if (found := _FORM.fullmatch(text)) else None


def parse_fire_id(text: str) -> FireRef:
    if fire := as_fire_id(text):
        return fire
    raise UsageError(
        f'"{text}" is not a fire id, which looks like commit-on-red@3f2a9c1e/e17; '
        "`harness rules fires` and backtests list them. "
        "For a rule's name or an event's id, give both: --rule NAME --event ID"
    )
