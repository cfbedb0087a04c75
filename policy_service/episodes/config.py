"""The `[memory.episodes]` and `[memory.briefing]` sections of `policy.toml`."""

from fnmatch import fnmatchcase
from typing import Annotated

from pydantic import ConfigDict, Field, field_validator

from aggregates.model import Model
from aggregates.times import SECOND
from aggregates.validation import Duration
from policy_service.config_values import between, runnable


class EpisodesConfig(Model):
    model_config = ConfigDict(hide_input_in_errors=True)

    command: tuple[str, ...] = ()
    """An MCP server on standard input and output. Without one, the store keeps the episodes."""
    timeout: Duration = SECOND
    retention: Annotated[Duration, between("1d", "36500d")] | None = None

    @field_validator("command")
    @classmethod
    def _can_be_run(cls, command: tuple[str, ...]) -> tuple[str, ...]:
        return command and runnable(command)

    @field_validator("timeout")
    @classmethod
    def _is_short(cls, timeout: int) -> int:
        if not 0 < timeout <= 10 * SECOND:
            raise ValueError("an agent waits this long, so choose a duration above 0s and up to 10s")
        return timeout


class BriefingConfig(Model):
    harnesses: tuple[str, ...] = ()
    max_bytes: Annotated[int, Field(strict=True, ge=2000, le=10_000)] = 8000
    """Claude Code takes 10,000 characters from a hook."""

    def covers(self, harness: str) -> bool:
        return bool(harness) and any(
            harness == pattern or fnmatchcase(harness, pattern) for pattern in self.harnesses
        )
