"""A rule that has loaded, and its identity."""

import json
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from typing import Literal

from aggregates.schema import Kind
from policy_engine.authority import Level
from policy_engine.cel.program import Program

Target = Literal["run", "harness", "node", "fleet"]


@dataclass(frozen=True)
class Rule:
    name: str
    description: str
    program: Program
    level: Level
    target: Target
    cooldown: int
    message: str

    @property
    def on(self) -> Kind:
        return self.program.kind

    @cached_property
    def hash(self) -> str:
        """Changes with what the rule does, not with how it is worded. Stored, so it must never drift."""
        return _digest(self.on, self.program.normalised, self.level, self.target, self.cooldown)

    @cached_property
    def expression_hash(self) -> str:
        """Covers only what the rule matches."""
        return _digest(self.on, self.program.normalised)


def _digest(*parts: str | int) -> str:
    return sha256(json.dumps(parts, separators=(",", ":")).encode()).hexdigest()
