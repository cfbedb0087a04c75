"""The `[supervisor]` section of `policy.toml`."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator

from aggregates.model import Model

PLACEHOLDER = "{harness}"


def _command(words: tuple[str, ...]) -> tuple[str, ...]:
    if not words:
        return words
    program, *arguments = words
    if any("\0" in word for word in words):
        raise ValueError("a command cannot hold a NUL character")
    if program.startswith("~/"):
        program = str(Path(program).expanduser())
    # On PATH, `harness` may well be this product and not the supervisor.
    if not program.startswith("/") or PLACEHOLDER in program:
        raise ValueError(
            'give the full path of a program, then its arguments: ["/opt/bin/harness", "stop", …]'
        )
    if PLACEHOLDER not in arguments or any(PLACEHOLDER in word != PLACEHOLDER for word in arguments):
        raise ValueError(f'write "{PLACEHOLDER}" as an argument of its own, so that a name stays only a name')
    return program, *arguments


_Command = Annotated[tuple[str, ...], AfterValidator(_command)]


class SupervisorConfig(Model):
    stop_command: _Command = ()
    start_command: _Command = ()
