"""A bare clone and its connections: log in, fetch, read, commit and push. Every failure is a RefusedError."""

import getpass
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Literal
from urllib.parse import unquote, urlsplit

import pygit2
from pydantic import SecretStr
from pygit2.enums import CredentialType, FetchPrune, FileMode, RepositoryOpenFlag

from harness_policy.errors import RefusedError
from harness_policy.text import clipped
from policy_engine.rules import repo
from policy_service.config.address import is_loopback
from policy_service.config.settings import PolicyRepoConfig, RemoteConfig

_USUAL_KEYS = ("id_ed25519", "id_ecdsa", "id_rsa")
_OPENSSH_WITHOUT_CIPHER = b"b3BlbnNzaC1rZXktdjEAAAAABG5vbmU"
"""The Base64 of that format's first bytes, up to the cipher's name, `none`."""
_MAX_SAID = 2000
_LINE_LABEL = re.compile(r"^\s*error:", re.MULTILINE)
_HINTS = {
    "non-fastforwardable": "the branch has moved on the remote; run the command again",
    "not present locally": "the branch has moved on the remote; run the command again",
    "protected branch": "let the token's user push to that branch, or choose another branch_prefix",
    "failed to connect": "check remote, and that the server is running",
    "non-bare": "only a bare repository (git clone --bare) can be pushed to by its path",
    "cannot redirect": "if the repository has moved, put its new address in remote",
    "status code: 404": "check remote, and that the token in credential_file may read it",
    "status code: 403": "check what the token in credential_file is allowed to do",
    "unsupported URL protocol": "check that the path exists",
}


class Login(pygit2.RemoteCallbacks):
    """The credentials and the checks of trust for one connection to a git server.

    Each credential is offered once, since libgit2 asks again for as long as it gets an answer.
    """

    def __init__(self, config: RemoteConfig, token: SecretStr | None) -> None:
        super().__init__()
        self._config, self._address, self._token = config, config.address, token
        self._token_offered = False
        self._keys = self._ssh_keys()
        self._rejection, self._server_said = "", ""

    def credentials(
        self, url: str, username_from_url: str | None, allowed_types: CredentialType
    ) -> pygit2.Username | pygit2.UserPass | pygit2.Keypair:
        if self._address.scheme != "ssh" and allowed_types & CredentialType.USERPASS_PLAINTEXT:
            return self._token_for(url)
        user = username_from_url or getpass.getuser()
        if allowed_types & CredentialType.USERNAME:
            return pygit2.Username(user)
        if allowed_types & CredentialType.SSH_KEY:
            for key in self._keys:
                return pygit2.Keypair(user, None, key, "") if key else pygit2.KeypairFromAgent(user)
        raise RefusedError(
            "the server accepted no SSH key; set ssh_key to a key that it knows, or add one to ssh-agent "
            "(a key with a passphrase works only through the agent)"
        )

    def certificate_check(self, certificate: None, valid: bool, host: bytes) -> bool:
        """Without this, libgit2's caller accepts any SSH host key."""
        if valid:
            return True
        name = host.decode(errors="replace")
        if self._address.scheme == "ssh":
            port = f"-p {self._address.port} " if self._address.port else ""
            raise RefusedError(
                f"the host key of {name} is not in ~/.ssh/known_hosts, or has changed; run "
                f"`ssh {port}{name}` and check the fingerprint that it shows"
            )
        raise RefusedError(
            f"the certificate of {name} is not trusted; for a private authority, set SSL_CERT_FILE to its "
            "certificate"
        )

    def sideband_progress(self, string: str) -> None:
        self._server_said = (self._server_said + string)[-_MAX_SAID:]

    def push_update_reference(self, refname: str, message: str | None) -> None:
        self._rejection = message or self._rejection

    def raise_if_rejected(self) -> None:
        """libgit2 returns normally from a push that the server rejected."""
        if self._rejection:
            reason = " ".join(_LINE_LABEL.sub("", self._server_said).split())
            raise RefusedError(f"the server rejected it ({self._rejection}){reason and ': '}{reason}")

    def explain(self, error: Exception) -> str:
        """The cause and, where known, the remedy. A server could echo the token, so that is struck out."""
        said = str(error).strip()
        if self._token_offered and "authentication that we do not support" in said:
            # Gitea's answer to a wrong token has no challenge, so libgit2 does not ask a second time.
            said = self._token_refused
        if self._token:
            said = said.replace(self._token.get_secret_value(), "[token]")
        hint = next((f"; {hint}" for sign, hint in _HINTS.items() if sign.lower() in said.lower()), "")
        return clipped(said, _MAX_SAID).rstrip(".") + hint

    @property
    def _token_refused(self) -> str:
        return f"the server refused the token in {self._config.credential_file}; renew it"

    def _token_for(self, url: str) -> pygit2.UserPass:
        asking, meant = urlsplit(url), self._address
        if (asking.scheme, asking.hostname, asking.port) != (meant.scheme, meant.host, meant.port):
            raise RefusedError(f"{asking.hostname} asks for a login, and the token is not meant for it")
        if not self._address.may_carry_token:
            raise RefusedError("the server asks for a login, and no token is sent over plain http; use https")
        if self._token is None:
            raise RefusedError(
                "the server asks for a login; check remote, and set credential_file to a file that holds an "
                "access token"
            )
        if self._token_offered:
            raise RefusedError(self._token_refused)
        self._token_offered = True
        return pygit2.UserPass("x-access-token", self._token.get_secret_value())

    def _ssh_keys(self) -> Iterator[str | None]:
        """The paths of private keys, and None for the agent."""
        if key := self._config.ssh_key:
            if not key.is_file():
                raise RefusedError(f"ssh_key {key} does not exist")
            if _needs_no_passphrase(key):
                yield str(key)
                return
        if os.environ.get("SSH_AUTH_SOCK"):
            yield None
        usual = () if key else (Path.home() / ".ssh" / name for name in _USUAL_KEYS)
        yield from (str(path) for path in usual if path.is_file() and _needs_no_passphrase(path))


def _needs_no_passphrase(key: Path) -> bool:
    """libgit2 gives up at a locked key, and would try no other."""
    text = key.read_bytes()
    return _OPENSSH_WITHOUT_CIPHER in text if b"BEGIN OPENSSH" in text else b"ENCRYPTED" not in text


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
        author: tuple[str, str] = PRODUCT_AUTHOR,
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
            signature, tree = pygit2.Signature(*author), index.write_tree(self.repository)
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
