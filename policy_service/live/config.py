"""The `[notify]` and `[supervisor]` tables of `policy.toml`."""

import re
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, ConfigDict, Field, field_validator

from aggregates.model import Model
from aggregates.times import SECOND
from aggregates.validation import Duration
from policy_service.config_values import between

MOST_URLS = 20
PLACEHOLDER = "{harness}"


class NotifyConfig(Model):
    model_config = ConfigDict(hide_input_in_errors=True)

    command: tuple[str, ...] = ()
    urls: Annotated[tuple[str, ...], Field(repr=False)] = ()
    """They hold secrets, so a message names one by its position only."""
    timeout: Annotated[Duration, between("1s", "1m")] = 15 * SECOND

    @field_validator("command")
    @classmethod
    def _names_a_program(cls, command: tuple[str, ...]) -> tuple[str, ...]:
        if command and (not command[0].startswith("/") or any("\0" in word for word in command)):
            raise ValueError("give the program's absolute path, then each argument; no shell reads it")
        return command

    @field_validator("urls")
    @classmethod
    def _look_like_urls(cls, urls: tuple[str, ...]) -> tuple[str, ...]:
        """Only the shape: Apprise is slow to load, so the service and `doctor` alone ask it."""
        if len(urls) > MOST_URLS:
            raise ValueError(f"list at most {MOST_URLS} URLs")
        for position, url in enumerate(urls, 1):
            if not re.match(r"\w+://", url):
                raise ValueError(f"URL {position} does not start with a scheme, such as ntfy://")
        return urls


def _supervisor_command(words: tuple[str, ...]) -> tuple[str, ...]:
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


_SupervisorCommand = Annotated[tuple[str, ...], AfterValidator(_supervisor_command)]


class SupervisorConfig(Model):
    stop_command: _SupervisorCommand = ()
    start_command: _SupervisorCommand = ()
