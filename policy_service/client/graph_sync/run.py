"""Syncing each configured repo in turn. One that fails spoils no other."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Literal

from pydantic import SecretStr
from pygit2 import GitError

from aggregates.errors import RefusedError, did_you_mean
from aggregates.model import Model
from aggregates.times import DAY, MINUTE
from fleet_memory.facts.anchors.recheck import FactOutcome
from fleet_memory.synced.records import PullRequest, RepoUpdate
from policy_service.api.connect import Api
from policy_service.api.graph_sync import CursorRequest
from policy_service.client.credentials import forge_token
from policy_service.client.graph_sync.history import read_advance
from policy_service.client.graph_sync.pulls import read_pulls
from policy_service.client.graph_sync.source import FetchedRepo, LocalRepo
from policy_service.config import RemoteConfig
from policy_service.forges.connect import locate, open_forge

_FIRST_REACH = 180 * DAY
"""How far back a repo's first sync reads pull requests, without a retention."""
_OVERLAP = MINUTE
"""A forge may list a change a little after the time that it gives it."""


class SyncedRepo(Model):
    name: str
    repo: str = ""
    state: Literal["updated", "unchanged", "failed"] = "unchanged"
    branch: str = ""
    commit: str = ""
    """Where its cursor stands, also after a failure."""
    previous: str = ""
    rewritten: bool = False
    """The branch no longer holds `previous`."""
    has_forge: bool = False
    pulls: int = 0
    edges_added: int = 0
    edges_ended: int = 0
    facts: list[FactOutcome] = []
    warnings: list[str] = []
    error: str | None = None


class GraphSync(Model):
    ok: bool
    repos: list[SyncedRepo]
    agent_facts: list[FactOutcome]
    """Facts that a newer version of an agent has made suspect."""


def sync_graph(
    api: Api, name: str | None = None, *, sleep: Callable[[float], None] = time.sleep
) -> GraphSync:
    """The repo `name`, or each one. `sleep` is called for each wait for a forge."""
    known = api.workspace.config.graph.repo
    if not known:
        raise RefusedError(
            f'no repo is listed; add [graph.repo.NAME] with remote = "…" to {api.workspace.home.config_file}'
        )
    if name is not None and name not in known:
        hint = did_you_mean(name, known) or f"; the listed ones are {', '.join(known)}"
        raise RefusedError(f'no repo is named "{name}"{hint}')
    # First, so that a caller who may not sync is refused before any token is read.
    agent_facts = api.graph_sync.check_agents().facts
    syncer = _Syncer(api, sleep)
    repos = [syncer.sync(each, config) for each, config in known.items() if name in (None, each)]
    return GraphSync(ok=all(each.state != "failed" for each in repos), repos=repos, agent_facts=agent_facts)


@dataclass
class _Syncer:
    api: Api
    sleep: Callable[[float], None]
    names: dict[str, str] = field(default_factory=dict)
    """By repo key."""

    def sync(self, name: str, config: RemoteConfig) -> SyncedRepo:
        result = SyncedRepo(name=name)
        try:
            with ExitStack() as stack:
                self._read(config, result, stack)
        except (RefusedError, OSError) as error:
            result.state, result.error = "failed", str(error)
        except (GitError, KeyError) as error:
            result.state, result.error = "failed", f"its clone lacks an object or is damaged: {error}"
        return result

    def _read(self, config: RemoteConfig, result: SyncedRepo, stack: ExitStack) -> None:
        workspace, token = self.api.workspace, forge_token(config)
        folder = workspace.home.state_folder / "synced-repos" / f"{result.name}.git"
        source = LocalRepo(config) if config.address.scheme == "file" else FetchedRepo(folder, config, token)
        result.repo = workspace.config.repos.get(source.key, source.key)
        if (first := self.names.setdefault(result.repo, result.name)) != result.name:
            raise RefusedError(f"{result.repo} is already listed as {first}; list each repo once")
        cursor = self.api.graph_sync.cursor(CursorRequest(repo=result.repo))
        result.commit = result.previous = cursor.commit
        result.has_forge = token is not None

        reach = workspace.config.graph.retention or _FIRST_REACH
        since = cursor.pulls_us - _OVERLAP if cursor.pulls_us else workspace.now() - reach
        batches = self._pulls(config, source.address, token, since, stack) if token else iter(())
        # The forge first, so that git has every merge that it names.
        pulls = next(batches, [])
        tip = source.newest()
        update = RepoUpdate(repo=result.repo, branch=tip.branch, previous=cursor.commit, pulls=pulls)
        if str(tip.commit.id) != cursor.commit:
            update.advance = read_advance(tip.repository, tip.commit, cursor, result.warnings)
        self._apply(update, result)
        for pulls in batches:
            self._apply(
                RepoUpdate(repo=result.repo, branch=tip.branch, previous=result.commit, pulls=pulls), result
            )

    def _pulls(
        self, config: RemoteConfig, address: str, token: SecretStr, since: int, stack: ExitStack
    ) -> Iterator[list[PullRequest]]:
        if config.address.scheme == "file" and not config.api_url:
            raise RefusedError(
                "whoever works in that clone can change its origin, so the token is not sent there; "
                "set api_url to the forge's API, or give remote as an address"
            )
        kind = config.forge if "forge" in config.model_fields_set else None
        location = locate(address or config.remote, kind, config.api_url)
        forge = stack.enter_context(open_forge(*location, token, sleep=self.sleep))
        return read_pulls(forge, f"{location.owner}/{location.name}", since)

    def _apply(self, update: RepoUpdate, result: SyncedRepo) -> None:
        applied = self.api.graph_sync.apply(update)
        result.branch = update.branch
        if advance := update.advance:
            result.commit = advance.commit
            result.rewritten = bool(update.previous and (advance.dropped or advance.whole))
        result.pulls += applied.pulls
        result.edges_added += applied.edges_added
        result.edges_ended += applied.edges_ended
        result.facts += applied.facts
        if advance or applied.pulls or applied.edges_added or applied.facts:
            result.state = "updated"
