"""The operator's hand-written `policy.toml`, and the managed one. The product only ever reads them."""

import re
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, field_validator, model_validator

from fleet_memory.facts.support import Promotion
from fleet_memory.settings import SourceSettings
from harness_policy.errors import did_you_mean
from harness_policy.files import read_named_file
from harness_policy.models import Duration, KeyFault, Model, parse_checked
from harness_policy.times import MINUTE
from policy_engine.levels import ENFORCE_ENTRY, USUAL_SHADOW_PERIOD
from policy_engine.rules.source import Scope, repo_patterns
from policy_service.config.address import Address
from policy_service.config.crontab import Schedule
from policy_service.config.managed import managed_file
from policy_service.config.tables import (
    BriefingConfig,
    EpisodesConfig,
    HubConfig,
    NotifyConfig,
    OneShotConfig,
    ServerConfig,
    SupervisorConfig,
    UserPath,
    absolute,
    between,
)

MAX_CONFIG_BYTES = 256 * 1024

_FOLDER_NAME = re.compile("[a-z0-9][a-z0-9_-]{0,62}")
_OTHER_SOURCES = ("starter", "local", "file")
_NOT_IN_A_BRANCH = re.compile(r"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|^[-/.]|/\.|\.lock(/|$)|[/.]$|^$")


def _enforce_entry(entry: str) -> str:
    if not ENFORCE_ENTRY.fullmatch(entry):
        raise ValueError(
            f'"{entry}" is neither a rule name nor name@hash with 16 or more digits of the hash; '
            "`harness rules show NAME` gives the entry"
        )
    return entry


_EnforceList = tuple[Annotated[str, AfterValidator(_enforce_entry)], ...]


class RulesConfig(Model):
    """`[memory.rules]`."""

    enforce: _EnforceList = ()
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


class RemoteConfig(Model):
    """A git repository, and its forge."""

    model_config = ConfigDict(hide_input_in_errors=True)

    remote: str
    """An address, or an absolute path."""
    branch: str = "main"
    forge: Literal["gitea", "github"] = "gitea"
    """By default `github` for a remote on github.com."""
    api_url: str | None = None
    credential_file: UserPath | None = None
    ssh_key: UserPath | None = None

    @property
    def address(self) -> Address:
        return Address.parse(self.remote)

    @field_validator("remote")
    @classmethod
    def _is_an_address(cls, remote: str) -> str:
        remote = str(absolute(Path(remote))) if remote.startswith("~") else remote
        Address.parse(remote)
        return remote

    @field_validator("api_url")
    @classmethod
    def _may_carry_the_token(cls, url: str | None) -> str | None:
        if url is None:
            return None
        if not url.startswith(("https://", "http://")) or not Address.parse(url).may_carry_token:
            raise ValueError("the token goes there, so use https:// (or http:// to this machine)")
        return url.rstrip("/")

    @field_validator("branch")
    @classmethod
    def _is_a_branch(cls, branch: str) -> str:
        if _NOT_IN_A_BRANCH.search(branch):
            raise ValueError("git allows no branch of that name")
        return branch

    @model_validator(mode="after")
    def _knows_github(self) -> Self:
        if "forge" not in self.model_fields_set and self.address.host in ("github.com", "ssh.github.com"):
            self.forge = "github"
        return self


def folder_in_repo(folder: str) -> str:
    parts = folder.removeprefix("./").removesuffix("/").split("/")
    if not all(re.fullmatch(r"\.?\w[\w.-]*", part) and part.lower() != ".git" for part in parts):
        raise ValueError(
            'give a path from the top of the repository, such as ".harness" or "tools/policy", '
            "in letters, digits, dots, - and _"
        )
    return "/".join(parts)


class PolicyRepoConfig(RemoteConfig):
    """`[policy_repo.NAME]`."""

    folder: str = ""
    """Where `rules/` and `tests/` are, in a project's own repository."""
    only: Annotated[tuple[str, ...], AfterValidator(lambda only: tuple(repo_patterns(only)))] | None = None
    sync_schedule: Schedule = None
    reviewers: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    public: Annotated[bool, Field(strict=True)] = True
    branch_prefix: str = "harness-rules/"
    max_proposals_per_week: Annotated[int, Field(strict=True, ge=0)] = 3

    @property
    def root(self) -> str:
        return f"{self.folder}/" if self.folder else ""

    @property
    def follows_default_branch(self) -> bool:
        return bool(self.folder) and "branch" not in self.model_fields_set

    def scope(self, name: str) -> Scope | None:
        return Scope(source=name, only=list(self.only)) if self.only else None

    @field_validator("folder")
    @classmethod
    def _is_a_folder(cls, folder: str) -> str:
        return folder_in_repo(folder)

    @model_validator(mode="after")
    def _confines_a_project(self) -> Self:
        if self.folder and not self.only:
            remedy = 'add only = ["HOST/OWNER/NAME"], or only = ["*"] for all'
            raise KeyFault(["folder"], f"say whose events a project's rules see: {remedy}")
        return self

    @field_validator("branch_prefix")
    @classmethod
    def _starts_a_branch(cls, prefix: str) -> str:
        if not prefix or _NOT_IN_A_BRANCH.search(prefix + "name"):
            raise ValueError('give the start of a branch\'s name, such as "harness-rules/"')
        return prefix

    @model_validator(mode="after")
    def _proposes_to_other_branches(self) -> Self:
        if self.branch.startswith(self.branch_prefix):
            raise ValueError("a proposal could be pushed to branch itself; choose another branch_prefix")
        return self


def _has_usable_names(repos: dict[str, PolicyRepoConfig]) -> dict[str, PolicyRepoConfig]:
    """A name is a folder's, also where case is ignored, and a rule's source."""
    for name in repos:
        if name in _OTHER_SOURCES:
            raise ValueError(f'"{name}" is the name of another source of rules; choose another')
        if not _FOLDER_NAME.fullmatch(name):
            raise ValueError(f'"{name}" cannot name a repo; use up to 63 of a-z, 0-9, - and _')
    return repos


_PolicyRepos = Annotated[dict[str, PolicyRepoConfig], AfterValidator(_has_usable_names)]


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
            if not _FOLDER_NAME.fullmatch(name):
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
    policy_repo: _PolicyRepos = Field(default_factory=dict)
    one_shot: dict[str, OneShotConfig] = Field(default_factory=dict)
    _management: Management | None = None
    _own: "Config | None" = None

    @field_validator("one_shot")
    @classmethod
    def _names_harnesses(cls, one_shots: dict[str, OneShotConfig]) -> dict[str, OneShotConfig]:
        for name in one_shots:
            if not _FOLDER_NAME.fullmatch(name):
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

    def with_rules(self, **keys: object) -> Self:
        rules = self.memory.rules.model_copy(update=keys)
        return self.model_copy(update={"memory": self.memory.model_copy(update={"rules": rules})})


class _ManagedRules(Model):
    enforce: _EnforceList = ()


class _ManagedMemory(Model):
    rules: _ManagedRules = Field(default_factory=_ManagedRules)


class _ManagedConfig(Model):
    """The whole of the managed `policy.toml`."""

    model_config = ConfigDict(hide_input_in_errors=True)

    memory: _ManagedMemory = Field(default_factory=_ManagedMemory)
    policy_repo: _PolicyRepos = Field(default_factory=dict)
    hub: HubConfig | None = None


def load_config(path: Path) -> Config:
    """The user's file at `path`, and what the managed file adds."""
    return under_management(load_own_config(path))


def load_own_config(path: Path) -> Config:
    """Without a file, every key has its default."""
    return parse_checked(Config, read_named_file(path, MAX_CONFIG_BYTES), path) if path.exists() else Config()


def under_management(own: Config) -> Config:
    if not (file := managed_file()):
        return own
    found, managed = Management(path=file.path, distrust=file.distrust), _ManagedConfig()
    if not found.distrust:
        managed = parse_checked(_ManagedConfig, read_named_file(found.path, MAX_CONFIG_BYTES), found.path)
    rules, enforce = own.memory.rules, managed.memory.rules.enforce
    found.enforce, found.policy_repos = list(enforce), list(managed.policy_repo)
    names = {entry.partition("@")[0] for entry in enforce}
    config = own.with_rules(
        enforce=tuple(dict.fromkeys((*enforce, *rules.enforce))),
        disable=tuple(name for name in rules.disable if name not in names),
    )
    found.overruled += [f'"{name}" in disable' for name in rules.disable if name in names]

    # The manager's come first, where order decides.
    config.policy_repo = managed.policy_repo | own.policy_repo | managed.policy_repo
    found.overruled += [
        f"[policy_repo.{name}]" for name, repo in own.policy_repo.items() if repo != config.policy_repo[name]
    ]
    if managed.hub:
        config.hub, found.hub = managed.hub, managed.hub.url
        found.overruled += ["[hub]"] * (own.hub not in (None, managed.hub))
    if enforce and not own.sources.commands:
        config.sources = own.sources.model_copy(update={"commands": True})
        found.overruled.append("commands = false")
    if enforce and not own.service.on_demand:
        config.service = ServiceConfig()
        found.overruled.append("on_demand = false")
    if (enforce or managed.hub) and own.repos:
        # Another name would take a repo's events out of a rule's sight, or the hub's.
        config.repos = {}
        found.overruled.append("[repos]")
    config._management, config._own = found, own
    return config
