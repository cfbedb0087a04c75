"""Who is calling an operation, and the bearer tokens that say so, as both ends read them."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from harness_policy.errors import RefusedError, UsageError
from harness_policy.files import read_named_file

Tier = Literal["read", "ingest", "control", "member"]


@dataclass(frozen=True)
class Caller:
    """A process of this machine, or the bearer of a token."""

    pid: int | None = None
    tier: Tier | None = None
    harnesses: tuple[str, ...] | None = None
    """Set for an ingest token: it may send only run events, and only for these names."""
    machine: str = ""
    """Set for a member's token: its name."""
    miner_run: str | None = None
    """The miner's run that the call is proven to come from. It is the author of what the call stores."""


TOKEN_VARIABLE = "HARNESS_POLICY_TOKEN"

_MAX_FILE_BYTES = 4096
_TOKEN = re.compile("[!-~]{16,1024}")


def client_token(file: Path | None) -> str:
    if file:
        return read_token(file)
    if not (text := os.environ.get(TOKEN_VARIABLE)):
        raise UsageError(f"--server needs a token; give --token-file, or set {TOKEN_VARIABLE}")
    return _checked(text, TOKEN_VARIABLE)


def read_token(file: Path) -> str:
    return _checked(read_named_file(file, _MAX_FILE_BYTES), str(file))


def _checked(text: str, origin: str) -> str:
    if not _TOKEN.fullmatch(token := text.strip()):
        raise RefusedError(
            f"{origin} holds no token, which is one word of 16 to 1,024 ASCII characters; "
            "`openssl rand -hex 32` makes one"
        )
    return token
