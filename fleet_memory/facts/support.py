"""The arithmetic of promotion: the weights in `weights/models.toml`, and what votes add up to."""

import json
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from statistics import fmean
from typing import Annotated

from pydantic import Field

from fleet_memory.facts.fact import Stance
from harness_policy.models import Duration, Model, parse_checked
from harness_policy.store.sql import Database, run
from harness_policy.times import HOUR

WEIGHTS_PATH = "weights/models.toml"
MAX_WEIGHTS_BYTES = 256 * 1024
UNLISTED_WEIGHT = 0.25
NO_FAMILY = ""

_DECORATION = re.compile(r"\[.*\]$|[-@]20\d\d-?\d\d-?\d\d(?=$|\[)")


class Benchmark(Model):
    """A published ranking of models, and its scores."""

    source: str
    sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
    scores: dict[str, Annotated[float, Field(strict=True, allow_inf_nan=False)]]


class Weights(Model):
    """The content of `weights/models.toml`."""

    benchmarks: dict[str, Benchmark] = {}
    families: dict[str, list[str]] = {}
    """For each family, patterns such as `claude-*`. The first family that matches has the model."""

    def family(self, model: str) -> str:
        name = model_key(model)
        for family, patterns in self.families.items():
            if name and any(fnmatchcase(name, _spelt(pattern)) for pattern in patterns):
                return family
        return NO_FAMILY

    def start(self, model: str) -> float:
        return self._starts.get(model_key(model), UNLISTED_WEIGHT) if model else UNLISTED_WEIGHT

    @cached_property
    def _starts(self) -> dict[str, float]:
        places: dict[str, list[float]] = {}
        for benchmark in self.benchmarks.values():
            scores = benchmark.scores
            low, high = min(scores.values(), default=0), max(scores.values(), default=0)
            # Of several spellings of one model, the best score stands.
            for name, score in {
                model_key(n): scores[n] for n in sorted(scores, key=scores.__getitem__)
            }.items():
                places.setdefault(name, []).append((score - low) / (high - low) if high > low else 0.5)
        return {name: 0.5 + fmean(each) for name, each in places.items()}


def model_key(model: str) -> str:
    """`anthropic/Claude-Sonnet-4.5-20250929` and `claude-sonnet-4-5` are one model."""
    return _spelt(_DECORATION.sub("", model.strip()))


def _spelt(name: str) -> str:
    """Without the provider, and with one case and one separator."""
    return re.sub(r"[\s._]+", "-", name.rpartition("/")[2].lower())


def record_factor(upheld: int, retracted: int) -> float:
    """What a family's record multiplies its models' weights by: 1 without a record."""
    return min(1.25, max(0.25, (4 + upheld) / (5 + upheld + retracted) / 0.8))


def parse_weights(text: str, place: str) -> Weights:
    """`place` names the file in a message."""
    return parse_checked(Weights, text, place)


_Count = Annotated[int, Field(strict=True, ge=1)]
_Amount = Annotated[float, Field(strict=True, gt=0, allow_inf_nan=False)]


class Promotion(Model):
    """`[memory.promotion]`."""

    min_repos: _Count = 2
    min_families: _Count = 2
    min_runs: _Count = 3
    min_score: _Amount = 1.5
    family_cap: _Amount = 1.0
    veto_window: Annotated[Duration, Field(gt=0)] = 72 * HOUR


@dataclass(frozen=True)
class Vote:
    """A row of `fact_votes`, which explains the columns."""

    fact: str
    run: str
    harness: str
    repo: str
    model: str
    stance: Stance
    reason: str
    stated: bool
    counted: bool
    distrust: str
    at_us: int

    @property
    def weighs(self) -> bool:
        return self.counted and not self.distrust


class FamilyTally(Model):
    """The votes of one model family on a fact."""

    family: str
    """Empty for the models that the weights give no family. They share a cap, and count as no family."""
    upheld: int
    retracted: int
    record: float
    supporting: float
    contradicting: float
    net: float
    """Supporting minus contradicting weight, each capped."""


class VoteTally(Model):
    """The votes on a fact, added up, and whether they suffice to promote it."""

    repos: int
    families: int
    runs: int
    score: float
    by_family: list[FamilyTally]
    qualifies: bool


class VoteWeigher:
    """Weighs votes by the pinned weights and by the families' records as they stand in `db`."""

    def __init__(self, db: Database, weights: Weights, promotion: Promotion) -> None:
        self._weights, self._promotion = weights, promotion
        self._upheld: Counter[str] = Counter()
        self._retracted: Counter[str] = Counter()
        for retracted, models in db.execute(
            """SELECT status = 'retracted', list(DISTINCT v.model) FROM facts JOIN fact_votes v ON fact = id
               WHERE stance = 'support' AND (status = 'retracted' OR (promoted_us IS NOT NULL AND counted))
               GROUP BY id, status"""
        ).fetchall():
            (self._retracted if retracted else self._upheld).update(set(map(weights.family, models)))

    def record(self, family: str) -> float:
        return record_factor(self._upheld[family], self._retracted[family])

    def weight(self, vote: Vote) -> float:
        if not vote.weighs:
            return 0
        return self._weights.start(vote.model) * self.record(self._weights.family(vote.model))

    def tally(self, votes: Collection[Vote]) -> VoteTally:
        bar = self._promotion
        weighing = [(self._weights.family(vote.model), vote) for vote in votes if vote.weighs]
        by_family = [
            self._of_family(family, [vote for each, vote in weighing if each == family])
            for family in sorted({family for family, _ in weighing})
        ]
        support = [(family, vote) for family, vote in weighing if vote.stance == "support"]
        repos = len({vote.repo for _, vote in support} - {""})
        families = len({family for family, _ in support} - {NO_FAMILY})
        score = round(sum(each.net for each in by_family), 9)
        enough = repos >= bar.min_repos and families >= bar.min_families and len(support) >= bar.min_runs
        return VoteTally(
            repos=repos,
            families=families,
            runs=len(support),
            score=score,
            by_family=by_family,
            qualifies=enough and score >= bar.min_score,
        )

    def _of_family(self, family: str, votes: list[Vote]) -> FamilyTally:
        supporting = sum(self.weight(vote) for vote in votes if vote.stance == "support")
        contradicting = sum(self.weight(vote) for vote in votes if vote.stance == "contradict")
        cap = self._promotion.family_cap
        return FamilyTally(
            family=family,
            upheld=self._upheld[family],
            retracted=self._retracted[family],
            record=self.record(family),
            supporting=supporting,
            contradicting=contradicting,
            net=min(supporting, cap) - min(contradicting, cap),
        )


def votes_on(db: Database, facts: Collection[str]) -> dict[str, list[Vote]]:
    """Oldest first."""
    found: dict[str, list[Vote]] = {fact: [] for fact in facts}
    query = "FROM fact_votes WHERE fact IN (SELECT unnest($facts::JSON::VARCHAR[])) ORDER BY at_us, rowid"
    for row in run(db, query, {"facts": json.dumps(list(facts))}).fetchall():
        found[row[0]].append(Vote(*row))
    return found
