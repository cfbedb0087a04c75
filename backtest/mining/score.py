"""How well a rule's fires foretell an ending, and whether luck could have done as well."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import exp, lgamma, log
from statistics import fmean, median

from aggregates.journal import Span, rows_by_seq
from backtest.mining.endings import RunEndings
from backtest.mining.peaks import LEAST_HITS, LEAST_LEAD, LEAST_RECALL
from harness_policy.store.sql import Database
from policy_engine.evaluation.replay import replay
from policy_engine.rules.rule import Rule

_LEAST_PRECISION = 0.5
_LEAST_LIFT = 1 / 3
"""How much of the way from the precision of chance to 1 a rule must go."""

FirstFires = Mapping[str, tuple[int, str]]
"""By run, the time and event id of a rule's first fire."""


def first_fires(db: Database, rule: Rule, slices: Sequence[Span]) -> FirstFires:
    if rule.on == "tick":
        return {}
    matches = [match for match, _ in replay(db, rule, slices).fires]
    events = rows_by_seq(db, [match[1] for match in matches], ("run", "id"))
    return {events[seq]["run"]: (time, events[seq]["id"]) for time, seq, *_ in reversed(matches)}


@dataclass(frozen=True)
class Score:
    """How well a rule's fires foretell an ending."""

    bad: int
    fired: int
    leads: dict[str, int]
    """By run, how long before the ending the rule first fired. A fire at or after the ending is no hit."""
    chance: float
    """The precision to expect of a rule that knows nothing, on runs like those that this one fired on."""

    @property
    def hits(self) -> int:
        return len(self.leads)

    @property
    def precision(self) -> float:
        return self.hits / max(self.fired, 1)

    @property
    def recall(self) -> float:
        return self.hits / max(self.bad, 1)

    @property
    def lead(self) -> float:
        return median(self.leads.values()) if self.leads else 0

    def holds(self, most_luck: float) -> bool:
        """`most_luck` bounds the probability that chance alone gives as many hits."""
        return (
            self.hits >= LEAST_HITS
            and self.recall >= LEAST_RECALL
            and self.lead >= LEAST_LEAD
            and self.precision >= max(_LEAST_PRECISION, self.chance + _LEAST_LIFT * (1 - self.chance))
            and binomial_tail(self.hits, self.fired, self.chance) <= most_luck
        )


def score(fires: FirstFires, runs: Sequence[RunEndings], ending: str) -> Score:
    """Only runs of which it is known whether they had the ending count."""
    known = [each for each in runs if ending in each.chances]
    fired = [each for each in known if each.name in fires]
    bad = sum(ending in each.ended for each in known)
    leads = {each.name: each.ended[ending] - fires[each.name][0] for each in fired if ending in each.ended}
    # A run that edits more files collides more often, and also trips more rules. That is no sign.
    chances = Counter(each.chances[ending] for each in known if each.chances[ending])
    risk = _risk_per_chance(chances, bad)
    by_length = fmean([1 - (1 - risk) ** each.chances[ending] for each in fired] or [0])
    chance = max(by_length, bad / max(chances.total(), 1))
    return Score(bad, len(fired), {name: lead for name, lead in leads.items() if lead > 0}, chance)


def _risk_per_chance(runs_by_chances: Counter[int], bad: int) -> float:
    """The constant risk at which these runs would have `bad` endings between them."""
    low, high = 0.0, 1.0
    for _ in range(40):
        risk = (low + high) / 2
        expected = sum(runs * (1 - (1 - risk) ** chances) for chances, runs in runs_by_chances.items())
        low, high = (risk, high) if expected < bad else (low, risk)
    return high


def binomial_tail(hits: int, tries: int, chance: float) -> float:
    """The probability of at least `hits`."""
    if chance >= 1:
        return 1
    return sum(
        exp(
            lgamma(tries + 1)
            - lgamma(k + 1)
            - lgamma(tries - k + 1)
            + k * log(chance)
            + (tries - k) * log(1 - chance)
        )
        for k in range(hits, tries + 1)
    )
