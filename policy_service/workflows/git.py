"""A bare clone: fetch, read, commit and push. Every failure is a RefusedError."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Literal
from urllib.parse import unquote

import pygit2
from pydantic import SecretStr
from pygit2.enums import FetchPrune, FileMode, RepositoryOpenFlag

from harness_policy.errors import RefusedError
from policy_engine.rules import repo
from policy_service.config.address import is_loopback
from policy_service.config.remotes import PolicyRepoConfig, RemoteConfig
from policy_service.workflows.git_login import Login

PRODUCT_AUTHOR = ("harness-policy", "harness-policy@localhost")

_TIMEOUT_MS = 30_000
"""For connecting, and for each silence after that."""
_FETCHED = "refs/remotes/origin/"


class Clone:
    """Commits are given by their full hexadecimal id. `folder` is made on first use."""

    def __init__(self, folder: Path, config: RemoteConfig, token: SecretStr | None) -> None:
        self._config, self._token = config, token
        self.root = config.root if isinstance(config, PolicyRepoConfig) else ""
        """What is put before each path that is read or committed."""
        try:
            self.repository = _open_or_create(folder)
        except pygit2.GitError as error:
            raise RefusedError(f"the clone {folder} cannot be opened ({error}); delete it") from None

    def fetch(self) -> None:
        """Bring every branch up to date, and forget those that the remote no longer has."""
        with self._connection("fetch from") as (remote, login):
            remote.fetch(
                [f"+refs/heads/*:{_FETCHED}*"], callbacks=login, prune=FetchPrune.PRUNE, proxy=self._proxy
            )

    def branches(self) -> list[str]:
        """As of the last fetch or push."""
        names = self.repository.references
        return sorted(name.removeprefix(_FETCHED) for name in names if name.startswith(_FETCHED))

    def tip(self, branch: str) -> str | None:
        """As of the last fetch or push. None if the remote has no such branch."""
        reference = self.repository.references.get(_FETCHED + branch)
        return str(reference.target) if reference else None

    @cached_property
    def branch(self) -> str:
        """The one that rules are read from. Ask after a fetch."""
        config = self._config
        if not (isinstance(config, PolicyRepoConfig) and config.follows_default_branch):
            return config.branch
        with self._connection("read") as (remote, login):
            heads = remote.list_heads(callbacks=login, proxy=self._proxy)
        name, place = "HEAD", "refs/heads/"
        if config.address.scheme == "file" and _has_work_tree(unquote(config.address.path)):
            # What it has checked out is often a topic branch.
            name, place = f"{_FETCHED}HEAD", _FETCHED
        named = [(head.symref_target or "").removeprefix(place) for head in heads if head.name == name]
        return next((each for each in (*named, "main", "master") if each and self.tip(each)), config.branch)

    def configured_tip(self) -> str:
        """The tip of the branch that rules are read from."""
        if tip := self.tip(self.branch):
            return tip
        others = ", ".join(self.branches()[:10])
        remedy = f"set branch to one that it has: {others}" if others else "it is empty, so push to it first"
        raise RefusedError(f'{self._config.remote} has no branch "{self.branch}"; {remedy}')

    def is_ancestor(self, older: str, newer: str) -> bool:
        """A commit is its own ancestor."""
        return older == newer or self.repository.descendant_of(newer, older)

    def read_file(self, commit: str, path: str, max_bytes: int) -> bytes | None:
        """None if there is nothing at `path`. A link, a submodule or an oversized file is refused."""
        return repo.read_file(self.repository, commit, self.root + path, max_bytes)

    def list_folder(self, commit: str, folder: str) -> list[str]:
        """The names directly in `folder`, sorted. A missing folder has none."""
        return repo.list_folder(self.repository, commit, self.root + folder)

    def commit(
        self,
        files: Mapping[str, str | bytes | None],
        parents: Sequence[str],
        message: str,
        base: str | None = None,
    ) -> str:
        """A commit with the tree of `base` (by default the first parent) and `files`; None removes one."""
        index = pygit2.Index()
        if base := base or next(iter(parents), None):
            index.read_tree(self.repository[base].peel(pygit2.Commit).tree)
        try:
            for given, content in files.items():
                path = self.root + given
                if content is not None:
                    data = content.encode() if isinstance(content, str) else content
                    index.add(pygit2.IndexEntry(path, self.repository.create_blob(data), FileMode.BLOB))
                elif path in index:
                    index.remove(path)
            signature, tree = pygit2.Signature(*PRODUCT_AUTHOR), index.write_tree(self.repository)
            return str(self.repository.create_commit(None, signature, signature, message, tree, [*parents]))
        except (pygit2.GitError, ValueError) as error:
            raise RefusedError(f"cannot commit to {self._config.remote}: {error}") from None

    def push(self, commit: str, branch: str) -> None:
        """Create or fast-forward `branch`. Never forces."""
        with self._connection(f"push {branch} to") as (remote, login):
            remote.push([f"{commit}:refs/heads/{branch}"], callbacks=login, proxy=self._proxy)
            login.raise_if_rejected()
            self.repository.references.create(_FETCHED + branch, commit, force=True)

    @property
    def _proxy(self) -> Literal[True] | None:
        """True takes the proxy from git's configuration or the environment."""
        address = self._config.address
        return True if address.scheme == "https" and not is_loopback(address.host) else None

    @contextmanager
    def _connection(self, action: str) -> Iterator[tuple[pygit2.Remote, Login]]:
        pygit2.settings.server_connect_timeout = pygit2.settings.server_timeout = _TIMEOUT_MS
        login = Login(self._config, self._token)
        try:
            yield self.repository.remotes.create_anonymous(self._config.remote), login
        except (RefusedError, pygit2.GitError, OSError, KeyError, ValueError) as error:
            raise RefusedError(f"cannot {action} {self._config.remote}: {login.explain(error)}") from None


def _has_work_tree(folder: str) -> bool:
    return not pygit2.Repository(folder, RepositoryOpenFlag.NO_SEARCH).is_bare


def _open_or_create(folder: Path) -> pygit2.Repository:
    if (folder / "HEAD").exists():
        repository = pygit2.Repository(folder, RepositoryOpenFlag.NO_SEARCH)
    else:
        for each in (folder.parent.parent, folder.parent):
            each.mkdir(mode=0o700, parents=True, exist_ok=True)
        repository = pygit2.init_repository(folder, bare=True)
    # By default libgit2 follows a first redirect to any host, and logs in there.
    key = "http.followRedirects"
    if key not in repository.config or repository.config[key] != "false":
        repository.config[key] = "false"
    return repository
