"""Stable labels for the fleet's names, keyed by a secret so that nobody can test a guess against one."""

import hmac
import os
import secrets
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from harness_policy.errors import RefusedError
from harness_policy.files import read_named_file

KEY_VARIABLE = "HARNESS_POLICY_LABEL_KEY"
KEY_FILE = "label.key"

_SHORTEST_KEY = 16
_MAX_KEY_BYTES = 4096


@dataclass(frozen=True)
class Labeller:
    """Gives each name a stable label, keyed by a secret."""

    secret: bytes = field(repr=False)

    def label(self, sort: str, name: str, digits: int = 8) -> str:
        """Such as `run-3fa2c19b`. Published packets hold labels, so they must never drift."""
        if not name:
            return ""
        return f"{sort}-{hmac.digest(self.secret, f'{sort}:{name}'.encode(), 'sha256').hex()[:digits]}"

    @property
    def key_id(self) -> str:
        """Tells whether two machines have the same secret, without giving it away."""
        return self.label("key", "id", 16)


def load_labeller(state_folder: Path) -> Labeller:
    """The operator's labeller. Its secret is made on first use."""
    while not (labeller := existing_labeller(state_folder)):
        _create_key(state_folder / KEY_FILE)
    return labeller


def existing_labeller(state_folder: Path) -> Labeller | None:
    """An empty variable counts as unset, since that is how CI passes a secret that it lacks."""
    if key := os.environ.get(KEY_VARIABLE, "").strip():
        return _keyed(key, KEY_VARIABLE)
    path = state_folder / KEY_FILE
    if not os.path.lexists(path):
        return None
    return _keyed(read_named_file(path, _MAX_KEY_BYTES).strip(), str(path))


def _keyed(key: str, origin: str) -> Labeller:
    if len(key) < _SHORTEST_KEY:
        raise RefusedError(
            f"the label key in {origin} is shorter than {_SHORTEST_KEY} characters, so it could be guessed; "
            "use a longer one, such as the output of `openssl rand -hex 32`"
        )
    return Labeller(os.fsencode(key))


def _create_key(path: Path) -> None:
    """Linked into place whole, so that two first uses at once agree on one secret."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
        draft.write(secrets.token_hex(32) + "\n")
        draft.flush()
        os.fsync(draft.fileno())
        with suppress(FileExistsError):
            os.link(draft.name, path)
