"""Bearer tokens, as both ends read them."""

import os
import re
from pathlib import Path

from aggregates.errors import RefusedError, UsageError
from aggregates.textfile import read_text_file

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
    try:
        text = read_text_file(file, _MAX_FILE_BYTES)
    except RefusedError as error:
        raise RefusedError(f"{file}: {error}") from None
    return _checked(text, str(file))


def _checked(text: str, origin: str) -> str:
    if not _TOKEN.fullmatch(token := text.strip()):
        raise RefusedError(
            f"{origin} holds no token, which is one word of 16 to 1,024 ASCII characters; "
            "`openssl rand -hex 32` makes one"
        )
    return token
