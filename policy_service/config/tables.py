"""The smaller tables of `policy.toml`."""

import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, ConfigDict, Field, field_validator, model_validator

from fleet_memory.agents.table import AGENTS
from harness_policy.errors import did_you_mean
from harness_policy.models import Duration, KeyFault, Model
from harness_policy.times import SECOND
from policy_service.config.access import Tier
from policy_service.config.address import is_loopback
from policy_service.config.crontab import Schedule
from policy_service.config.values import (
    TokenUrl,
    UserPath,
    between,
    runnable,
)


class EpisodesConfig(Model):
    """`[memory.episodes]`."""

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
    """`[memory.briefing]`."""

    harnesses: tuple[str, ...] = ()
    max_bytes: Annotated[int, Field(strict=True, ge=2000, le=10_000)] = 8000
    """Claude Code takes 10,000 characters from a hook."""

    def covers(self, harness: str) -> bool:
        return bool(harness) and any(
            harness == pattern or fnmatchcase(harness, pattern) for pattern in self.harnesses
        )


MOST_URLS = 20
HARNESS_WORD = "{harness}"


class NotifyConfig(Model):
    """`[notify]`."""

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
    if not program.startswith("/") or HARNESS_WORD in program:
        raise ValueError(
            'give the full path of a program, then its arguments: ["/opt/bin/harness", "stop", …]'
        )
    if HARNESS_WORD not in arguments or any(HARNESS_WORD in word != HARNESS_WORD for word in arguments):
        raise ValueError(
            f'write "{HARNESS_WORD}" as an argument of its own, so that a name stays only a name'
        )
    return program, *arguments


_SupervisorCommand = Annotated[tuple[str, ...], AfterValidator(_supervisor_command)]


class SupervisorConfig(Model):
    """`[supervisor]`."""

    stop_command: _SupervisorCommand = ()
    start_command: _SupervisorCommand = ()


_ADDRESS = re.compile(r"(?:\[([0-9a-fA-F:.]+)\]|([A-Za-z0-9.-]+)):([0-9]{1,5})")


_MACHINE = re.compile("[A-Za-z0-9][A-Za-z0-9._-]{0,62}")


class TokenConfig(Model):
    """One bearer token under `[server]`, and what it may do."""

    file: UserPath
    tier: Tier
    harnesses: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _lists_names_to_ingest(self) -> Self:
        if (self.tier == "ingest") != bool(self.harnesses):
            raise ValueError(
                'a token of the tier "ingest", and no other, lists the harnesses that it may send for'
            )
        return self


class ServerConfig(Model):
    """`[server]`."""

    listen: str | None = None
    tls_cert: UserPath | None = None
    tls_key: UserPath | None = None
    allow_plaintext: Annotated[bool, Field(strict=True)] = False
    tokens: dict[str, TokenConfig] = Field(default_factory=dict)

    @property
    def address(self) -> tuple[str, int]:
        return _address(self.listen or "")

    @property
    def members(self) -> list[str]:
        return [name for name, token in self.tokens.items() if token.tier == "member"]

    @model_validator(mode="after")
    def _names_machines(self) -> Self:
        for name in self.members:
            if not _MACHINE.fullmatch(name):
                raise KeyFault(["tokens", name], "name a machine with up to 63 letters, digits, ., - and _")
        return self

    @field_validator("listen")
    @classmethod
    def _is_an_address(cls, listen: str) -> str:
        _address(listen)
        return listen

    @model_validator(mode="after")
    def _keeps_tokens_secret(self) -> Self:
        if (self.tls_cert is None) != (self.tls_key is None):
            raise ValueError("give both tls_cert and tls_key")
        if self.listen and not (self.tls_cert or self.allow_plaintext or is_loopback(self.address[0])):
            raise ValueError(
                "tokens would cross the network in the clear; give tls_cert and tls_key, or set "
                "allow_plaintext = true if the network itself is encrypted"
            )
        return self


def _address(listen: str) -> tuple[str, int]:
    if not (found := _ADDRESS.fullmatch(listen)) or int(found[3]) > 65535:
        raise ValueError('give a host and a port, such as "127.0.0.1:7411" or "[::1]:7411"')
    return found[1] or found[2], int(found[3])


class HubConfig(Model):
    """`[hub]`."""

    model_config = ConfigDict(hide_input_in_errors=True)

    url: TokenUrl
    token_file: UserPath
    repos: tuple[str, ...]
    ca_file: UserPath | None = None
    """The certificates to trust there, in place of the system's."""

    def lists(self, repo: str) -> bool:
        """Whether that repo's events leave the machine."""
        return bool(repo) and any(repo == pattern or fnmatchcase(repo, pattern) for pattern in self.repos)

    @field_validator("repos")
    @classmethod
    def _names_some(cls, repos: tuple[str, ...]) -> tuple[str, ...]:
        if not repos or not all(repos) or any("://" in each or each.endswith(".git") for each in repos):
            raise ValueError(
                'list repos as events name them, such as ["github.com/acme/*"], or ["*"] for all'
            )
        return repos


PLACEHOLDER = re.compile(r"(?<!\$)\{(\w+)\}")
_PLACEHOLDERS = ("model", "max_cost_usd", "mcp_config", "prompt")

MCP_SERVER = "harness-policy"
"""The server's name in the MCP configuration that a firing gets."""

_READY_MADE = {name: agent.one_shot for name, agent in AGENTS.items() if agent.one_shot}


class OneShotConfig(Model):
    """`[one_shot.NAME]`."""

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
        for ready in _READY_MADE.values():
            if self.command == ready.words(MCP_SERVER, reads_files=False):
                return list(ready.words(MCP_SERVER, reads_files=bool(self.folder)))
        return list(self.command)

    @field_validator("command", mode="before")
    @classmethod
    def _may_be_ready_made(cls, command: object) -> object:
        if not isinstance(command, str):
            return command
        if command not in _READY_MADE:
            names = ", ".join(f'"{name}"' for name in _READY_MADE)
            raise ValueError(f'write {names}, or a list: ["program", "argument", …]; no shell reads it')
        return _READY_MADE[command].words(MCP_SERVER, reads_files=False)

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
