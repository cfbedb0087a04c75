"""Choosing the few fires of a backtest that are most worth a look."""

from collections import Counter
from collections.abc import Sequence

from backtest.results import Backtest, Fire, RuleBacktest
from policy_engine.levels import Level

MOMENTS = 5
_OF_ONE_RULE = 2
_LATEST = 200
"""A rule's earlier fires are not considered."""

Moment = tuple[RuleBacktest, Fire]


def by_strength(rules: Sequence[RuleBacktest]) -> list[RuleBacktest]:
    """The strongest declared level first. Within a level, what is rare says more."""
    return sorted(rules, key=lambda rule: (rule.declared_level, -len(rule.fires)), reverse=True)


def choose_moments(rules: Sequence[RuleBacktest]) -> list[str]:
    """The ids of fires above `annotate`. The rules take turns, and each prefers a run not yet shown."""
    ranked = [rule for rule in by_strength(rules) if rule.declared_level > Level.ANNOTATE]
    chosen: list[tuple[int, Fire]] = []
    for rank, rule in [*enumerate(ranked)] * _OF_ONE_RULE:
        events = {fire.event_id for _, fire in chosen}
        runs, harnesses = (Counter(getattr(fire, name) for _, fire in chosen) for name in ("run", "harness"))
        told = {fire.run or fire.target for other, fire in chosen if other == rank}
        fresh = [
            fire
            for fire in reversed(rule.fires[-_LATEST:])
            if fire.event_id not in events and (fire.run or fire.target) not in told
        ]
        if fresh and len(chosen) < MOMENTS:
            chosen.append((rank, min(fresh, key=lambda fire: (runs[fire.run], harnesses[fire.harness]))))
    return [
        fire.id for _, fire in sorted(chosen, key=lambda each: ranked[each[0]].declared_level, reverse=True)
    ]


def moments_of(result: Backtest) -> list[Moment]:
    fires = {fire.id: (rule, fire) for rule in result.rules for fire in rule.fires[-_LATEST:]}
    return [fires[fire_id] for fire_id in result.moments or ()]
