"""The forge token."""

from pathlib import Path

from pydantic import SecretStr

from harness_policy.errors import RefusedError
from harness_policy.files import read_named_file
from policy_service.config.remotes import RemoteConfig

_MAX_TOKEN_BYTES = 4096


def forge_token(config: RemoteConfig) -> SecretStr | None:
    """None without a `credential_file`."""
    file = config.credential_file
    return None if file is None else token_in(file, "credential_file")


def token_in(file: Path, setting: str) -> SecretStr:
    """`setting` is what named the file. No error quotes the file's content."""
    where = f"{setting} {file}"
    token = read_named_file(file, _MAX_TOKEN_BYTES, where).strip()
    if not token:
        raise RefusedError(f"{where} is empty; put an access token of the forge in it")
    if not all("!" <= char <= "~" and char not in "\"'" for char in token):
        raise RefusedError(f"{where} must hold the token alone: one word, with no quotes or comment")
    return SecretStr(token)
