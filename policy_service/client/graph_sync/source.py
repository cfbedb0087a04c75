"""Finding a configured repo's key, its default branch and that branch's newest commit."""

from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import pygit2
from pydantic import SecretStr
from pygit2.enums import RepositoryOpenFlag

from aggregates.errors import RefusedError
from fleet_memory.calls.places import repo_key
from policy_service.client.git import Clone
from policy_service.config import RemoteConfig

_LOCAL, _ORIGIN = "refs/heads/", "refs/remotes/origin/"


@dataclass(frozen=True)
class Tip:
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
