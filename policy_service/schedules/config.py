"""The `[one_shot.<name>]` tables of `policy.toml`."""

import re
from typing import Annotated

from pydantic import ConfigDict, Field, field_validator

from aggregates.errors import did_you_mean
from aggregates.model import Model
from aggregates.validation import Duration
from policy_service.config_values import UserPath, between, runnable
from policy_service.schedules.crontab import Schedule

PLACEHOLDER = re.compile(r"(?<!\$)\{(\w+)\}")
_PLACEHOLDERS = ("model", "max_cost_usd", "mcp_config", "prompt")

MCP_SERVER = "harness-policy"
"""The server's name in the MCP configuration that a firing gets."""

# It has no built-in tools, so the MCP server's are all that it can use. The prompt is on standard input.
_CLAUDE_CODE = (
    *("claude", "-p"),
    *("--model", "{model}"),
    *("--max-budget-usd", "{max_cost_usd}"),
    *("--mcp-config", "{mcp_config}", "--strict-mcp-config"),
    *("--tools", ""),
    # `-p` asks for no trust, and would run the hooks that a checkout's own settings name.
    *("--setting-sources", "user"),
    *("--allowedTools", f"mcp__{MCP_SERVER}"),
    *("--permission-mode", "dontAsk"),
    "--no-session-persistence",
)
_READING_TOOLS = "Read,Grep,Glob"


class OneShotConfig(Model):
    model_config = ConfigDict(hide_input_in_errors=True)

    schedule: Schedule = None
    command: tuple[str, ...]
    prompt: str | None = None
    """A miner or the asker without one gets the prompt that ships with the product."""
    model: str
    max_cost_usd: Annotated[float, Field(strict=True, gt=0, allow_inf_nan=False)]
    timeout: Annotated[Duration, between("1s", "1d")]
    folder: UserPath | None = None
    """The checkout where it works, whose repo its tools then see. Without one, an empty folder."""

    @property
    def words(self) -> list[str]:
        """The command. In a checkout, the ready-made one may read files."""
        if self.folder and self.command == _CLAUDE_CODE:
            return [word or _READING_TOOLS for word in self.command]
        return list(self.command)

    @field_validator("command", mode="before")
    @classmethod
    def _may_be_ready_made(cls, command: object) -> object:
        if isinstance(command, str) and command != "claude-code":
            raise ValueError('write "claude-code", or a list: ["program", "argument", …]; no shell reads it')
        return _CLAUDE_CODE if command == "claude-code" else command

    @field_validator("command")
    @classmethod
    def _can_be_run(cls, command: tuple[str, ...]) -> tuple[str, ...]:
        for name in (name for word in command for name in PLACEHOLDER.findall(word)):
            if name not in _PLACEHOLDERS and (hint := did_you_mean(name, _PLACEHOLDERS)):
                raise ValueError(f"nothing takes the place of {{{name}}}{hint}")
        return runnable(command)

    @field_validator("prompt")
    @classmethod
    def _says_something(cls, prompt: str | None) -> str | None:
        if prompt is not None and (not prompt.strip() or "\0" in prompt):
            raise ValueError("write what the agent is to do, with no NUL character")
        return prompt

    @field_validator("model")
    @classmethod
    def _names_a_model(cls, model: str) -> str:
        if not model.strip() or not model.isprintable() or model.startswith("-"):
            raise ValueError("name the model as the agent's command expects it")
        return model
