"""The `[notify]` section of `policy.toml`."""

import re
from typing import Annotated

from pydantic import ConfigDict, Field, field_validator

from aggregates.model import Model
from aggregates.times import MINUTE, SECOND
from aggregates.validation import Duration

MOST_URLS = 20


class NotifyConfig(Model):
    model_config = ConfigDict(hide_input_in_errors=True)

    command: tuple[str, ...] = ()
    urls: Annotated[tuple[str, ...], Field(repr=False)] = ()
    """They hold secrets, so a message names one by its position only."""
    timeout: Duration = 15 * SECOND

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

    @field_validator("timeout")
    @classmethod
    def _is_short(cls, timeout: int) -> int:
        if not SECOND <= timeout <= MINUTE:
            raise ValueError("choose a duration from 1s to 1m")
        return timeout
