"""Reading `policy.toml`, and adding what the managed one says."""

from pathlib import Path

from pydantic import ConfigDict, Field

from harness_policy.files import read_named_file
from harness_policy.models import Model, parse_checked
from policy_engine.levels import enforced_name
from policy_service.config.managed import managed_file
from policy_service.config.remotes import PolicyRepos
from policy_service.config.settings import (
    Config,
    EnforceList,
    Management,
    ServiceConfig,
)
from policy_service.config.tables import (
    HubConfig,
)

MAX_CONFIG_BYTES = 256 * 1024


class _ManagedRules(Model):
    enforce: EnforceList = ()


class _ManagedMemory(Model):
    rules: _ManagedRules = Field(default_factory=_ManagedRules)


class _ManagedConfig(Model):
    """The whole of the managed `policy.toml`."""

    model_config = ConfigDict(hide_input_in_errors=True)

    memory: _ManagedMemory = Field(default_factory=_ManagedMemory)
    policy_repo: PolicyRepos = Field(default_factory=dict)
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
    names = set(map(enforced_name, enforce))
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
    return config.managed(found, own)
