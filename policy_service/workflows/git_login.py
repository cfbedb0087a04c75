"""Logging in to a git server, and checking that it is the one that was meant."""

import getpass
import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

import pygit2
from pydantic import SecretStr
from pygit2.enums import CredentialType

from harness_policy.errors import RefusedError
from harness_policy.text import clipped
from policy_service.config.remotes import RemoteConfig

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
