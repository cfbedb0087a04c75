"""The fires of one rule over adjacent spans of the journal."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from operator import itemgetter
from typing import TypeVar

from aggregates.journal import Span
from harness_policy.store.sql import Database
from policy_engine.evaluation.candidates import Narrowing
from policy_engine.evaluation.matches import Match, Matches, Scope, decide, key_fields, target_of
from policy_engine.evaluation.plan import Plan
from policy_engine.evaluation.thresholds import Variant
from policy_engine.rules.rule import Rule

_Match = TypeVar("_Match")


def past_cooldown(
    matches: Sequence[_Match], time_of: Callable[[_Match], int], last_fire: int | None, cooldown: int
) -> list[_Match]:
    """Those of one key's `matches` that fire. The others are suppressed, and do not extend the cooldown."""
    fires = []
    index = 0 if last_fire is None else bisect_left(matches, last_fire + cooldown, key=time_of)
    while index < len(matches):
        fires.append(matches[index])
        index = bisect_left(matches, time_of(matches[index]) + cooldown, index + 1, key=time_of)
    return fires


@dataclass
class VariantTally:
    """How often a variant of a rule has fired so far, under cooldowns of its own."""

    fires: int = 0
    last_fires: dict[str, int] = field(default_factory=dict)

    def add(self, times_by_key: dict[str, list[list[int]]], cooldown: int) -> None:
        for key, parts in times_by_key.items():
            times = parts[0] if len(parts) == 1 else sorted(chain(*parts))
            if fired := past_cooldown(times, int, self.last_fires.get(key), cooldown):
                self.fires += len(fired)
                self.last_fires[key] = fired[-1]


@dataclass
class RuleTally:
    """What a rule has done so far. Cooldowns carry over from one `add` to the next."""

    cooldown: int
    fires: list[tuple[Match, str]] = field(default_factory=list)
    """With the keys of their targets, in journal order."""
    scope: Scope = "run"
    """Whose keys the matches and `last_fires` have."""
    suppressed: int = 0
    errors: int = 0
    first_error: Match | None = None
    last_fires: dict[str, int] = field(default_factory=dict)
    variants: list[VariantTally] = field(default_factory=list)

    def add(self, found: Matches) -> None:
        """`found` must come after everything added before."""
        fires = []
        for key, matches in found.by_key.items():
            fired = past_cooldown(matches, itemgetter(0), self.last_fires.get(key), self.cooldown)
            self.suppressed += len(matches) - len(fired)
            if fired:
                self.last_fires[key] = fired[-1][0]
                target = target_of(self.scope, key)
                fires += [(match, target) for match in fired]
        self.fires += sorted(fires)
        self.errors += found.errors
        self.first_error = self.first_error or found.first_error
        for variant, times_by_key in zip(self.variants, found.of_variants, strict=True):
            variant.add(times_by_key, self.cooldown)


def replay(
    db: Database,
    rule: Rule,
    slices: Iterable[Span],
    variants: Sequence[Variant] = (),
    scope: Scope | None = None,
) -> RuleTally:
    """Windows look back before the first slice; cooldowns start empty."""
    plan = Plan.of(rule.program, variants)
    tally = RuleTally(
        rule.fire_cooldown, scope=scope or rule.target, variants=[VariantTally() for _ in variants]
    )
    narrowing, keyed_by = Narrowing(plan, variants), key_fields(tally.scope, rule.on)
    for span in slices:
        for candidates in narrowing.candidates(db, span, keyed_by):
            tally.add(decide(db, plan, tally.scope, candidates, plan.values))
    return tally
