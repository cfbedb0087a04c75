"""The operator's hand-written `policy.toml`, as a whole. The product only ever reads it."""

from hashlib import sha256
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, field_validator, model_validator

from fleet_memory.facts.support import Promotion
from fleet_memory.settings import SourceSettings
from harness_policy.errors import did_you_mean
from harness_policy.models import Duration, KeyFault, Model
from harness_policy.times import MINUTE
from policy_engine.levels import ENFORCE_ENTRY, USUAL_SHADOW_PERIOD
from policy_service.config.crontab import Schedule
from policy_service.config.remotes import PolicyRepos, RemoteConfig
from policy_service.config.tables import (
    BriefingConfig,
    EpisodesConfig,
    HubConfig,
    NotifyConfig,
    OneShotConfig,
    ServerConfig,
    SupervisorConfig,
)
from policy_service.config.values import FOLDER_NAME, UserPath, between


def _enforce_entry(entry: str) -> str:
    if not ENFORCE_ENTRY.fullmatch(entry):
        raise ValueError(
            f'"{entry}" is neither a rule name nor name@hash with 16 or more digits of the hash; '
            "`harness rules show NAME` gives the entry"
        )
    return entry


EnforceList = tuple[Annotated[str, AfterValidator(_enforce_entry)], ...]


class RulesConfig(Model):
    """`[memory.rules]`."""

    enforce: EnforceList = ()
    disable: tuple[str, ...] = ()
    shadow_period: Annotated[Duration, between("0s", "365d")] = USUAL_SHADOW_PERIOD
    journal_retention: Annotated[Duration, between("37d", "36500d")] | None = None
    """At least a backtest's 30 days and the longest window."""


class MemoryConfig(Model):
    """`[memory]`."""

    rules: RulesConfig = Field(default_factory=RulesConfig)
    promotion: Promotion = Field(default_factory=Promotion)
    rule_miners: tuple[str, ...] = ()
    mine_schedule: Schedule = "0 3 * * 1"
    consolidators: tuple[str, ...] = ()
    episodes: EpisodesConfig = Field(default_factory=EpisodesConfig)
    briefing: BriefingConfig = Field(default_factory=BriefingConfig)


class SourcesConfig(Model):
    """`[sources]`."""

    follow: tuple[UserPath, ...] = ()
    verify_commands: tuple[str, ...] = ()
    commands: Annotated[bool, Field(strict=True)] = True
    """Whether command text is stored."""
    share_commands: tuple[Literal["tcp", "agents", "hub"], ...] = ()
    """Who may read it, beside the owner."""


class GraphConfig(Model):
    """`[graph]`."""

    presence_window: Annotated[Duration, between("1s", "1d")] = 10 * MINUTE
    retention: Annotated[Duration, between("1d", "36500d")] | None = None
    ask_harness: str | None = None
    repo: dict[str, RemoteConfig] = Field(default_factory=dict)
    sync_schedule: Schedule = "*/15 * * * *"

    @field_validator("repo")
    @classmethod
    def _names_folders(cls, repos: dict[str, RemoteConfig]) -> dict[str, RemoteConfig]:
        for name in repos:
            if not FOLDER_NAME.fullmatch(name):
                raise KeyFault([name], "name it with up to 63 of a-z, 0-9, - and _")
        return repos


class Management(Model):
    """What comes from the managed `policy.toml`."""

    path: Path
    distrust: str = ""
    """Why the file does not count, if it does not."""
    enforce: list[str] = []
    policy_repos: list[str] = []
    hub: str | None = None
    overruled: list[str] = []
    """The user's settings that have no effect because of it."""


class ServiceConfig(Model):
    """`[service]`."""

    on_demand: Annotated[bool, Field(strict=True)] = True
    """Whether a hook that finds no service starts it."""


class Config(Model):
    """The whole of `policy.toml`."""

    model_config = ConfigDict(hide_input_in_errors=True)

    memory: MemoryConfig = Field(default_factory=MemoryConfig)
    sources: SourcesConfig = Field(default_factory=SourcesConfig)
    graph: GraphConfig = Field(default_factory=GraphConfig)
    notify: NotifyConfig = Field(default_factory=NotifyConfig)
    supervisor: SupervisorConfig = Field(default_factory=SupervisorConfig)
    service: ServiceConfig = Field(default_factory=ServiceConfig)
    server: ServerConfig = Field(default_factory=ServerConfig)
    hub: HubConfig | None = None
    repos: dict[str, str] = Field(default_factory=dict)
    policy_repo: PolicyRepos = Field(default_factory=dict)
    one_shot: dict[str, OneShotConfig] = Field(default_factory=dict)
    _management: Management | None = None
    _own: "Config | None" = None

    @field_validator("one_shot")
    @classmethod
    def _names_harnesses(cls, one_shots: dict[str, OneShotConfig]) -> dict[str, OneShotConfig]:
        for name in one_shots:
            if not FOLDER_NAME.fullmatch(name):
                raise ValueError(f'"{name}" cannot name a one-shot; use up to 63 of a-z, 0-9, - and _')
        return one_shots

    @model_validator(mode="after")
    def _can_ask(self) -> Self:
        if (name := self.graph.ask_harness) is None:
            return self
        if (asker := self.one_shot.get(name)) is None:
            hint = did_you_mean(name, self.one_shot) or f"; add [one_shot.{name}], or remove it"
            raise KeyFault(["graph", "ask_harness"], f'"{name}" is no one-shot{hint}')
        if asker.schedule or name in (*self.memory.rule_miners, *self.memory.consolidators):
            raise KeyFault(
                ["graph", "ask_harness"],
                f'"{name}" has a schedule or another task; give questions a one-shot of their own',
            )
        if any("{prompt}" in word and word != "{prompt}" for word in asker.command):
            raise KeyFault(
                ["one_shot", name, "command"],
                "{prompt} holds the question, which no shell may read; make it an argument of its own",
            )
        return self

    @model_validator(mode="after")
    def _gives_one_shots_a_task(self) -> Self:
        for key in ("rule_miners", "consolidators"):
            for name in getattr(self.memory, key):
                if name not in self.one_shot:
                    hint = did_you_mean(name, self.one_shot) or f"; add [one_shot.{name}], or remove it"
                    raise KeyFault(["memory", key], f'"{name}" is no one-shot{hint}')
        for name, one_shot in self.one_shot.items():
            if one_shot.prompt is None and name not in (*self.memory.rule_miners, self.graph.ask_harness):
                raise KeyFault(["one_shot", name], "give it a prompt, or list it in memory.rule_miners")
        return self

    @property
    def digest(self) -> str:
        """Evidence publishes it, so it leaves out what may hold a secret: a guess could be tested."""
        public = self.model_dump_json(
            exclude={
                "notify": True,
                "supervisor": True,
                "service": True,
                "one_shot": True,
                "memory": {"episodes"},
            }
        )
        return sha256(public.encode()).hexdigest()

    @property
    def source_settings(self) -> SourceSettings:
        sources = self.sources
        return SourceSettings(
            sources.verify_commands, self.repos, self.graph.presence_window, sources.commands
        )

    @property
    def management(self) -> Management | None:
        return self._management

    @property
    def mandated(self) -> tuple[str, ...]:
        """The entries of the enforce list that the user cannot take back."""
        return tuple(self._management.enforce) if self._management else ()

    @property
    def own(self) -> "Config":
        """The user's file alone."""
        return self._own or self

    def managed(self, management: Management, own: "Config") -> Self:
        """These settings, marked as what `management` has made of the user's `own`."""
        self._management, self._own = management, own
        return self

    def with_rules(self, **keys: object) -> Self:
        rules = self.memory.rules.model_copy(update=keys)
        return self.model_copy(update={"memory": self.memory.model_copy(update={"rules": rules})})
