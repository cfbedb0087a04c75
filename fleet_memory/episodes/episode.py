"""What an episode is, what a provider does with it, and the built-in provider."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Protocol

from aggregates.admission import admitting
from fleet_memory.wrapper import search_terms
from harness_policy.errors import RefusedError
from harness_policy.models import Model
from harness_policy.store.sql import Database, run, stage
from harness_policy.times import to_micros

_SHAPE = {"id": "VARCHAR", "repo": "VARCHAR", "closed_us": "BIGINT", "text": "VARCHAR", "folded": "VARCHAR"}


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
    """A provider did not answer. The message is the product's own, never the provider's."""


class Provider(Protocol):
    """Keeps and searches episodes. Any method may raise ProviderDownError, and may be repeated."""

    name: str
    """A provider of another name starts with nothing, and is given every episode anew."""

    def record(self, episodes: Sequence[Episode]) -> None:
        """An episode replaces one of the same id."""

    def recall(self, query: str, repos: Sequence[str], limit: int, seconds: float) -> dict[str, str]:
        """Texts by id, the best first. With no query, the latest."""

    def forget(self, ids: Sequence[str]) -> None: ...


@dataclass
class StoredEpisodes:
    """The built-in provider, which keeps episodes in the store."""

    db: Database
    name: str = "built-in"

    def record(self, episodes: Sequence[Episode]) -> None:
        rows = [
            vars(each) | {"closed_us": to_micros(each.closed_at), "folded": f"{each.run} {each.text}".lower()}
            for each in episodes
        ]
        stage(self.db, "new_episodes", [{name: row[name] for name in _SHAPE} for row in rows], _SHAPE)
        with admitting(self.db):
            self.db.execute("""DELETE FROM episodes WHERE id IN (SELECT id FROM new_episodes);
                               INSERT INTO episodes BY NAME FROM new_episodes""")

    def recall(self, query: str, repos: Sequence[str], limit: int, seconds: float) -> dict[str, str]:
        """Those that hold most of the query's words, then the latest."""
        words = {f"word{n}": word for n, word in enumerate(search_terms(query.lower()))}
        score = " + ".join(f"contains(folded, ${name})::INT" for name in words) or "1"
        found = run(
            self.db,
            f"""SELECT id, "text", {score} AS score FROM episodes
                WHERE list_contains($repos::JSON::VARCHAR[], repo)
                ORDER BY score DESC, closed_us DESC, id LIMIT $limit""",
            {**words, "repos": json.dumps(repos), "limit": limit},
        )
        # As a condition in the query, the score would be worked out twice.
        return {name: text for name, text, matched in found.fetchall() if matched}

    def forget(self, ids: Sequence[str]) -> None:
        query = "DELETE FROM episodes WHERE id IN (SELECT unnest($ids::JSON::VARCHAR[]))"
        with admitting(self.db):
            run(self.db, query, {"ids": json.dumps(ids)})
