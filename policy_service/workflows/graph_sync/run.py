"""Syncing each configured repo in turn. One that fails spoils no other."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal
from urllib.parse import unquote

import pygit2
from pydantic import SecretStr
from pygit2 import GitError
from pygit2.enums import RepositoryOpenFlag

from fleet_memory.calls.places import repo_key
from fleet_memory.facts.anchor_checks import FactOutcome
from fleet_memory.graph.synced.records import PullRequest, PullReview, RepoUpdate
from harness_policy.errors import RefusedError, did_you_mean
from harness_policy.models import Model
from harness_policy.times import DAY, MINUTE
from policy_service.api.graph import CursorRequest
from policy_service.api.groups import Api
from policy_service.config.remotes import RemoteConfig
from policy_service.workflows.credentials import forge_token
from policy_service.workflows.forges.connect import locate, open_forge
from policy_service.workflows.forges.forge import ChangedPull, Forge
from policy_service.workflows.git import Clone
from policy_service.workflows.graph_sync.history import read_advance

BATCH = 200
"""Each pull request costs a call for its reviews, so a long history is stored in parts: a rate limit then
loses one part, and the next sync goes on from there."""


def read_pulls(forge: Forge, full_name: str, since: int) -> Iterator[list[PullRequest]]:
    """Batches, the least recently changed first."""
    # As GitHub's Revert button writes it. The commit of a squashed revert may not say so itself.
    reverts = re.compile(rf"\s*Reverts (?:{re.escape(full_name)})?#([0-9]{{1,18}})\b", re.IGNORECASE)
    changed = forge.pulls_changed_since(since)
    for start in range(0, len(changed), BATCH):
        yield [_record(forge, each, reverts) for each in changed[start : start + BATCH]]


def _record(forge: Forge, changed: ChangedPull, reverts: re.Pattern[str]) -> PullRequest:
    pull = changed.pull
    return PullRequest(
        number=pull.number,
        # A fork's branch is not the repo's branch of that name.
        branch=f"refs/pull/{pull.number}/head" if pull.from_fork else pull.branch,
        created_us=pull.created,
        updated_us=changed.updated,
        merge_commit=changed.merge_commit,
        merged_us=changed.merged,
        reverts=int(found[1]) if (found := reverts.match(pull.body)) else 0,
        reviews=[
            PullReview(reviewer=verdict.reviewer, state=verdict.state, at_us=verdict.submitted)
            for verdict in forge.verdicts(pull.number)
            if verdict.reviewer
        ],
    )


_LOCAL, _ORIGIN = "refs/heads/", "refs/remotes/origin/"


@dataclass(frozen=True)
class Tip:
    """The latest commit of a repo's default branch."""

    repository: pygit2.Repository
    branch: str
    commit: pygit2.Commit


class FetchedRepo(Clone):
    """A repo on a server, read through a bare clone of its one branch."""

    def __init__(self, folder: Path, config: RemoteConfig, token: SecretStr | None) -> None:
        super().__init__(folder, config, token)
        self.address, self.key = config.remote, repo_key(config.remote)

    def newest(self) -> Tip:
        with self._connection("read") as (remote, login):
            heads = {head.name: head for head in remote.list_heads(callbacks=login, proxy=self._proxy)}
        default = (heads["HEAD"].symref_target or "") if "HEAD" in heads else ""
        branches = [name.removeprefix(_LOCAL) for name in heads if name and name.startswith(_LOCAL)]
        branch = _choose(self._config, branches, [default.removeprefix(_LOCAL), "main", "master"])
        if self.tip(branch) != str(heads[_LOCAL + branch].oid):
            with self._connection("fetch from") as (remote, login):
                remote.fetch([f"+{_LOCAL}{branch}:{_ORIGIN}{branch}"], callbacks=login, proxy=self._proxy)
        return Tip(self.repository, branch, self.repository.references[_ORIGIN + branch].peel(pygit2.Commit))


class LocalRepo:
    """A clone on this machine. It is read where it is, and never changed."""

    def __init__(self, config: RemoteConfig) -> None:
        path = config.address.path
        folder = Path(unquote(path) if config.remote.startswith("file:") else path)
        try:
            self._repository = pygit2.Repository(folder, RepositoryOpenFlag.NO_SEARCH)
        except pygit2.GitError:
            raise RefusedError(f"{folder} is not the top folder of a git repository of yours") from None
        self._config = config
        self.address = (
            next((each.url for each in self._repository.remotes if each.name == "origin"), "") or ""
        )
        self.key = repo_key(self.address) or f"local/{folder.name.removesuffix('.git')}"

    def newest(self) -> Tip:
        """The local branch, or origin's copy of it where that is ahead."""
        repository, references = self._repository, self._repository.references
        places = (_LOCAL, _ORIGIN)
        branches = {name.removeprefix(at) for name in references for at in places if name.startswith(at)}

        def named_by(name: str, place: str) -> str:
            return str(references[name].target).removeprefix(place) if name in references else ""

        # What a working copy has checked out is often a topic branch.
        usual, head = ["main", "master"], named_by("HEAD", _LOCAL)
        guesses = (
            [head, *usual] if repository.is_bare else [named_by(f"{_ORIGIN}HEAD", _ORIGIN), *usual, head]
        )
        branch = _choose(self._config, sorted(branches - {"HEAD"}), guesses)
        tips = [references[at + branch].peel(pygit2.Commit) for at in places if at + branch in references]
        is_behind = repository.descendant_of(tips[-1].id, tips[0].id)
        return Tip(repository, branch, tips[-1 if is_behind else 0])


def _choose(config: RemoteConfig, branches: list[str], guesses: list[str]) -> str:
    is_set = "branch" in config.model_fields_set
    for branch in [config.branch] if is_set else guesses:
        if branch in branches:
            return branch
    if not branches:
        raise RefusedError(f"{config.remote} has no commit yet")
    lacks = f'branch "{config.branch}"' if is_set else "default branch"
    raise RefusedError(f"{config.remote} has no {lacks}; set branch to one of {', '.join(branches[:10])}")


_FIRST_REACH = 180 * DAY
"""How far back a repo's first sync reads pull requests, without a retention."""
_OVERLAP = MINUTE
"""A forge may list a change a little after the time that it gives it."""


class RepoSyncResult(Model):
    """What a sync did for one repo."""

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
    """The result of `harness graph sync`."""

    ok: bool
    repos: list[RepoSyncResult]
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
    agent_facts = api.graph.check_agents().facts
    syncer = _Syncer(api, sleep)
    repos = [syncer.sync(each, config) for each, config in known.items() if name in (None, each)]
    return GraphSync(ok=all(each.state != "failed" for each in repos), repos=repos, agent_facts=agent_facts)


@dataclass
class _Syncer:
    api: Api
    sleep: Callable[[float], None]
    names: dict[str, str] = field(default_factory=dict)
    """By repo key."""

    def sync(self, name: str, config: RemoteConfig) -> RepoSyncResult:
        result = RepoSyncResult(name=name)
        try:
            with ExitStack() as stack:
                self._read(config, result, stack)
        except (RefusedError, OSError) as error:
            result.state, result.error = "failed", str(error)
        except (GitError, KeyError) as error:
            result.state, result.error = "failed", f"its clone lacks an object or is damaged: {error}"
        return result

    def _read(self, config: RemoteConfig, result: RepoSyncResult, stack: ExitStack) -> None:
        workspace, token = self.api.workspace, forge_token(config)
        folder = workspace.home.state_folder / "synced-repos" / f"{result.name}.git"
        source = LocalRepo(config) if config.address.scheme == "file" else FetchedRepo(folder, config, token)
        result.repo = workspace.config.repos.get(source.key, source.key)
        if (first := self.names.setdefault(result.repo, result.name)) != result.name:
            raise RefusedError(f"{result.repo} is already listed as {first}; list each repo once")
        cursor = self.api.graph.sync_cursor(CursorRequest(repo=result.repo))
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

    def _apply(self, update: RepoUpdate, result: RepoSyncResult) -> None:
        applied = self.api.graph.apply_sync(update)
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
