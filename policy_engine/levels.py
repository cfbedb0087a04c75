"""What a rule may do, and who may do it. `effective_level` is the only way to act on an agent."""

import re
from collections.abc import Iterable
from enum import StrEnum
from typing import Any, NamedTuple

from pydantic_core import CoreSchema, core_schema

from aggregates.schema import Kind
from harness_policy.times import DAY

USUAL_SHADOW_PERIOD = 7 * DAY
RULE_NAME = "[a-z][a-z0-9-]{0,62}"
ENFORCE_ENTRY = re.compile(f"(?P<name>{RULE_NAME})(?:@(?P<pin>[0-9a-f]{{16,64}}))?")


class _Word(StrEnum):
    """One of a fixed set of words. Models check it and publish it as they would a `Literal`."""

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> CoreSchema:
        words = core_schema.literal_schema([each.value for each in cls])
        return core_schema.no_info_after_validator_function(cls, words)


class Level(_Word):
    """What a rule's fire does, from the mildest to the gravest. Levels compare in that order."""

    ANNOTATE = "annotate"
    NOTIFY = "notify"
    ADVISE = "advise"
    ASK = "ask"
    DENY = "deny"
    HOLD = "hold"
    STOP = "stop"

    @property
    def if_unlisted(self) -> "Level":
        """What it falls to while the enforce list lacks the rule."""
        return _MEANINGS[self].if_unlisted

    @property
    def needs_listing(self) -> bool:
        """Whether it reaches an agent, which only the operator can allow."""
        return self.if_unlisted is not self

    @property
    def notifies(self) -> bool:
        return _MEANINGS[self].notifies

    @property
    def answers(self) -> bool:
        """Whether it gives its message to a hook that waits, and touches nothing but that call or turn."""
        return bool(_MEANINGS[self].answers_on)

    @property
    def answers_on(self) -> tuple[Kind, ...]:
        return _MEANINGS[self].answers_on

    @property
    def interrupts(self) -> bool:
        """Whether it keeps that call from running. No cooldown may then let one by."""
        return _MEANINGS[self].interrupts

    @property
    def holds(self) -> bool:
        return _MEANINGS[self].holds

    @property
    def stops(self) -> bool:
        return _MEANINGS[self].stops

    def effect(self, target: str) -> str:
        """What a fire does, to follow the words "A fire"."""
        effect = _MEANINGS[self].effect.format(target=target)
        if self.holds and target == "run":
            return f"{effect}; in an unsupervised session it holds only that session"
        return effect

    def __lt__(self, other: str) -> bool:
        return _RANKS[self] < _RANKS[other]

    def __le__(self, other: str) -> bool:
        return _RANKS[self] <= _RANKS[other]

    def __gt__(self, other: str) -> bool:
        return _RANKS[self] > _RANKS[other]

    def __ge__(self, other: str) -> bool:
        return _RANKS[self] >= _RANKS[other]


class Action(_Word):
    """What a live fire did: nothing, what its level says, or less than that for a reason of its own."""

    NONE = "none"
    ANNOTATE = "annotate"
    UNSAID = "unsaid"
    ALLOWED = "allowed"
    NOTIFY = "notify"
    DEFERRED = "deferred"
    ADVISE = "advise"
    ASK = "ask"
    DENY = "deny"
    HOLD = "hold"
    TARGET_GONE = "target_gone"
    STOP = "stop"

    @property
    def level(self) -> Level | None:
        """The level whose effects it had."""
        return _LESSER[self][0] if self in _LESSER else Level(self)

    @property
    def is_said(self) -> bool:
        """Whether a hook that waits gives the agent its message."""
        return self not in _LESSER and Level(self).needs_listing

    @property
    def refuses(self) -> bool:
        """Whether it kept one call from running, or one turn from ending."""
        return self.level is not None and self.level.interrupts

    @property
    def notifies(self) -> bool:
        return self.level is not None and self.level.notifies

    @property
    def holds(self) -> bool:
        return self.level is not None and self.level.holds

    @property
    def stops(self) -> bool:
        return self.level is not None and self.level.stops

    @property
    def description(self) -> str:
        return _LESSER[self][1] if self in _LESSER else _MEANINGS[Level(self)].done


class _Meaning(NamedTuple):
    effect: str
    done: str
    if_unlisted: Level
    notifies: bool = False
    answers_on: tuple[Kind, ...] = ()
    interrupts: bool = False
    holds: bool = False
    stops: bool = False


_RANKS: dict[str, int] = {level: rank for rank, level in enumerate(Level)}
_MEANINGS = {
    Level.ANNOTATE: _Meaning("leaves a note on the {target}", "a note was left", if_unlisted=Level.ANNOTATE),
    Level.NOTIFY: _Meaning(
        "notifies the operator", "a notification was queued", if_unlisted=Level.NOTIFY, notifies=True
    ),
    Level.ADVISE: _Meaning(
        "gives the agent the message", "the agent was advised",
        if_unlisted=Level.ANNOTATE, answers_on=("call", "turn_end"),
    ),
    Level.ASK: _Meaning(
        "has the person asked before the call runs", "the call was left to the person",
        if_unlisted=Level.NOTIFY, answers_on=("call",), interrupts=True,
    ),
    Level.DENY: _Meaning(
        "refuses that call or end of turn alone, with the message", "the agent was refused",
        if_unlisted=Level.NOTIFY, notifies=True, answers_on=("call", "turn_end"), interrupts=True,
    ),
    Level.HOLD: _Meaning(
        "holds the harness, so that it starts no new run", "a hold was placed",
        if_unlisted=Level.NOTIFY, notifies=True, holds=True,
    ),
    Level.STOP: _Meaning(
        "stops the run and holds its harness", "a hold was placed, and a stop was queued",
        if_unlisted=Level.NOTIFY, notifies=True, holds=True, stops=True,
    ),
}  # fmt: skip
_LESSER = {
    Action.NONE: (None, "nothing was done"),
    Action.UNSAID: (Level.ANNOTATE, "nothing was said to the agent"),
    Action.ALLOWED: (Level.ANNOTATE, "the operator had allowed the call"),
    Action.DEFERRED: (Level.ADVISE, "the advice waits for the agent's next turn"),
    Action.TARGET_GONE: (Level.HOLD, "a hold was placed, but the run had already ended"),
}
"""The actions that are no level's own: the level whose effects each has, and its description."""


def sql_list(words: Iterable[Level | Action]) -> str:
    """For `IN` and `list_position`."""
    return "[" + ", ".join(f"'{word}'" for word in words) + "]"


HOLDING_ACTIONS = sql_list(action for action in Action if action.holds)
REFUSING_ACTIONS = sql_list(action for action in Action if action.refuses)
LISTED_LEVELS = sql_list(level for level in Level if level.needs_listing)
STOPPING_LEVELS = sql_list(level for level in Level if level.stops)


def enforced_name(entry: str) -> str:
    """The rule that an entry of the enforce list is about."""
    return entry.partition("@")[0]


def is_enforced(name: str, rule_hash: str, enforce: Iterable[str]) -> bool:
    """Whether the operator listed this rule, by bare name or as `name@<prefix of this hash>`."""
    entries = filter(None, map(ENFORCE_ENTRY.fullmatch, enforce))
    return any(entry["name"] == name and rule_hash.startswith(entry["pin"] or "") for entry in entries)


def is_pinned(name: str, rule_hash: str, enforce: Iterable[str]) -> bool:
    """Whether the operator listed this very version."""
    return is_enforced(name, rule_hash, (entry for entry in enforce if entry != name))


def effective_level(name: str, rule_hash: str, declared: Level, enforce: Iterable[str]) -> Level:
    return declared if is_enforced(name, rule_hash, enforce) else declared.if_unlisted
