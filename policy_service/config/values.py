"""The kinds of value that the tables of `policy.toml` share."""

import re
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator

from harness_policy.times import parse_duration
from policy_service.config.address import Address

FOLDER_NAME = re.compile("[a-z0-9][a-z0-9_-]{0,62}")
_NO_PATH = re.compile(r"[\x00-\x1f]|^~?/?[\w+=-]*[A-Za-z0-9]{30}[\w+=-]*$")


def absolute(path: Path) -> Path:
    """No message quotes the value, which may be a secret that was pasted in place of its file's path."""
    if _NO_PATH.search(str(path)):
        raise ValueError("this looks like a token or a key; save it in a file, and give that file's path")
    try:
        path = path.expanduser()
    except RuntimeError:
        raise ValueError("the path names an unknown user after its ~") from None
    if not path.is_absolute():
        raise ValueError("give a path, and start it with / or ~/ so that the current folder does not matter")
    return path


UserPath = Annotated[Path, AfterValidator(absolute)]


def _token_url(url: str) -> str:
    if not url.startswith(("https://", "http://")) or not Address.parse(url).may_carry_token:
        raise ValueError("the token goes there, so use https:// (or http:// to this machine)")
    return url.rstrip("/")


TokenUrl = Annotated[str, AfterValidator(_token_url)]


def between(shortest: str, longest: str) -> AfterValidator:
    """Bounds for a `Duration`."""

    def check(duration: int) -> int:
        if not parse_duration(shortest) <= duration <= parse_duration(longest):
            raise ValueError(f"choose a duration from {shortest} to {longest}")
        return duration

    return AfterValidator(check)


def runnable(command: tuple[str, ...]) -> tuple[str, ...]:
    """Its program is a name on PATH, or a path, which is made absolute."""
    if not command or not command[0] or any("\0" in word for word in command):
        raise ValueError("give a program, then each of its arguments, with no NUL character")
    program, *arguments = command
    return str(absolute(Path(program))) if "/" in program else program, *arguments
