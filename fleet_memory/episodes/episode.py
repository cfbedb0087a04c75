"""What an episode is, and what a provider does with it."""

from collections.abc import Sequence
from datetime import datetime
from typing import Protocol

from aggregates.errors import RefusedError
from aggregates.model import Model


class Episode(Model):
    """One closed run in one repo. It says nothing of the run's other repos."""

    id: str
    run: str
    harness: str
    repo: str
    outcome: str
    closed_at: datetime
    text: str


class ProviderDownError(RefusedError):
    """Its message is the product's own, never the provider's."""


class Provider(Protocol):
    """Any method may raise ProviderDownError. Repeating a call does no harm."""

    name: str
    """A provider of another name starts with nothing, and is given every episode anew."""

    def record(self, episodes: Sequence[Episode]) -> None:
        """An episode replaces one of the same id."""

    def recall(self, query: str, repos: Sequence[str], limit: int, seconds: float) -> dict[str, str]:
        """Texts by id, the best first. With no query, the latest."""

    def forget(self, ids: Sequence[str]) -> None: ...
