"""Episodes are built beside the live cycle, never in it. Only the service runs an external provider."""

from collections.abc import Sequence
from threading import Event
from typing import TYPE_CHECKING

from aggregates.admission import last_seq
from fleet_memory.episodes.build import hand_over, recall_episodes
from fleet_memory.episodes.episode import ProviderDownError, StoredEpisodes
from fleet_memory.episodes.external import ExternalEpisodes
from fleet_memory.wrapper import Item
from harness_policy.times import HOUR, SECOND
from policy_engine.live.clock import kept_from
from policy_service.runtime.workspace import Workspace

if TYPE_CHECKING:
    from policy_service.runtime.service import Service


class EpisodeJob:
    """Builds the episodes of closed runs, in a thread of the service."""

    def __init__(self, service: "Service") -> None:
        self._service = service
        self._done: object = None
        self.more = Event()

    def step(self) -> None:
        service, config = self._service, self._service.config.memory.episodes
        external = service.episode_provider
        if config.command != (external.command if external else ()):
            if external:
                external.close()
            external = ExternalEpisodes(config.command, service.clock) if config.command else None
            service.episode_provider = external
        if external:
            external.hung_after = config.timeout / SECOND
            external.connect()
        now = service.clock()
        with service.writing() as db:
            state = (config, last_seq(db), now // HOUR)
            if state == self._done:
                return
            if hand_over(db, external or StoredEpisodes(db), kept_from(db, config.retention, now)):
                self.more.set()
            else:
                self._done = state


def recalled_episodes(
    workspace: Workspace, query: str, repos: Sequence[str], limit: int, patience: float = float("inf")
) -> tuple[list[Item], list[str]]:
    """The episodes, and what was degraded. `patience`, in seconds, can shorten the configured timeout."""
    config, service = workspace.config.memory.episodes, workspace.service
    external = service.episode_provider if service else None
    if config.command and not external:
        why = "it has not started yet" if service else "only `harness serve` runs it"
        return [], [f"the episode provider is down: {why}"]
    with workspace.writing() as db:
        provider = external or StoredEpisodes(db)
        if not service:
            hand_over(db, provider, kept_from(db, config.retention, workspace.now()))
        seconds = min(config.timeout / SECOND, patience)
        try:
            return recall_episodes(db, provider, query, repos, limit=limit, seconds=seconds), []
        except ProviderDownError as error:
            return [], [str(error)]
