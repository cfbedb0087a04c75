"""The facts at one moment, with the terms on which they change."""

from dataclasses import dataclass

from aggregates.sql import Database
from fleet_memory.facts.anchor import Resolver
from fleet_memory.facts.support import Promotion, Scales
from fleet_memory.facts.weights import Weights


@dataclass(frozen=True)
class Book:
    db: Database
    now: int
    resolve: Resolver
    weights: Weights
    promotion: Promotion

    def scales(self) -> Scales:
        return Scales(self.db, self.weights, self.promotion)
