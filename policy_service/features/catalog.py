"""The loaded rules, as `rules list` and `rules show` give them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, Self

from aggregates.schema import Kind
from backtest import wording
from backtest.explain.authority import level_reason, mode_of, pinning_entry
from backtest.explain.results import Mode
from harness_policy.errors import did_you_mean
from harness_policy.models import Model
from harness_policy.store.sql import Database
from harness_policy.times import format_duration, to_datetime
from policy_engine.levels import Level, effective_level, enforced_name, is_enforced
from policy_engine.live.fire_views import last_fire_times
from policy_engine.live.running import RunningRule
from policy_engine.rules.catalog import Entry
from policy_engine.rules.load import Problem, Reason
from policy_engine.rules.rule import Target
from policy_engine.rules.source import RepoRules
from policy_service.config.settings import Management, RulesConfig
from policy_service.runtime.policy import running_rules
from policy_service.runtime.workspace import Workspace


class Version(Model):
    """Another version that runs under a rule's name."""

    source: str
    hash: str
    mode: Mode
    declared_level: Level
    level: Level


@dataclass(frozen=True)
class Situation:
    """The rules that run now, or would if the service started."""

    config: RulesConfig
    running: Sequence[RunningRule]
    suspended: Mapping[tuple[str, str], str]
    counted_until: int
    """The time from which each `shadow_left` runs."""
    last_fires: Mapping[str, int]
    management: Management | None = None

    @classmethod
    def of(cls, workspace: Workspace, db: Database) -> Self:
        return cls(
            workspace.config.memory.rules,
            running_rules(workspace, db),
            dict(workspace.service.writer.suspended) if workspace.service else {},
            workspace.service.writer.served_until if workspace.service else workspace.now(),
            last_fire_times(db),
            workspace.config.management,
        )

    def standing_of(self, entry: Entry) -> RunningRule | None:
        own = (entry.file.name, entry.file.rule.hash) if entry.file.rule and entry.source != "file" else None
        return next((each for each in self.running if each.version == own), None)

    def mode_of(self, entry: Entry) -> tuple[Mode, str | None]:
        """The mode, and why it is not `active`."""
        mode, detail = mode_of(entry)
        if mode in ("disabled", "not_loaded") or not (rule := entry.file.rule):
            return mode, detail
        if cause := self.suspended.get((rule.name, rule.hash)):
            return "suspended", f"{cause}; `harness reload` tries it again"
        if not (standing := self.standing_of(entry)):
            return "not_loaded", "the service has not read this version yet; run `harness reload`"
        if standing.mode == "active":
            return "active", None
        until = wording.moment(to_datetime(self.counted_until + standing.shadow_left))
        return "shadow", f"its fires are only logged until {until} UTC, if the service runs until then"


class RuleSummary(Model):
    """What only a rule that loaded can say is None for a faulty one."""

    rule: str
    source: str
    hash: str | None = None
    mode: Mode
    reason: Reason | Literal["silenced"] | None = None
    """Why it is disabled."""
    detail: str | None
    """Why it is not active, in words."""
    shadow_until: datetime | None = None
    """If the service runs from now until then."""
    declared_level: Level | None = None
    level: Level | None = None
    replaces_starter: bool = False
    meanwhile: list[Version] = []
    """Other versions that run under this name: a starter that still acts, or one from before an edit."""
    last_fire: datetime | None = None
    """The latest logged fire under this name."""
    commit: str | None = None
    """Of the policy repo that it came from."""
    only: list[str] = []
    """The repos whose events it sees. Empty if it sees all."""
    managed_entry: bool = False
    """Whether the managed `policy.toml` enforces it."""
    managed_source: bool = False
    """Whether that file names its policy repo."""

    @classmethod
    def of(cls, entry: Entry, situation: Situation) -> Self:
        mode, detail = situation.mode_of(entry)
        summary = cls(rule=entry.file.name, source=entry.source, mode=mode, detail=detail)
        summary.replaces_starter, summary.commit = entry.replaces is not None, entry.commit
        summary.only = list(scope.only) if (scope := entry.file.origin.scope) else []
        if rule := entry.file.rule:
            summary.hash, summary.declared_level = rule.hash, rule.level
            summary.level = effective_level(rule.name, rule.hash, rule.level, situation.config.enforce)
            summary.reason = "silenced" if entry.silenced else None
        else:
            summary.reason = entry.file.errors[0].reason
        if entry.source == "file":
            return summary
        if managed := situation.management:
            summary.managed_entry = is_enforced(summary.rule, summary.hash or "", managed.enforce)
            summary.managed_source = entry.source in managed.policy_repos
        own = situation.standing_of(entry)
        if own and mode == "shadow":
            summary.shadow_until = to_datetime(situation.counted_until + own.shadow_left)
        summary.meanwhile = [
            Version(
                source=each.entry.source,
                hash=each.rule.hash,
                mode=each.mode,
                declared_level=each.rule.level,
                level=each.level,
            )
            for each in situation.running
            if each.rule.name == summary.rule and each is not own
        ]
        if last := situation.last_fires.get(summary.rule):
            summary.last_fire = to_datetime(last)
        return summary


class RuleList(Model):
    """The loaded rules."""

    rules: list[RuleSummary]
    warnings: list[str]
    """Entries of the enforce and disable lists that have no effect, and policy repos that supply nothing."""


class RuleDetail(RuleSummary):
    """One rule in full."""

    path: str = ""
    description: str | None = None
    on: Kind | None = None
    when: str | None = None
    target: Target | None = None
    cooldown: str | None = None
    message: str | None = None
    expression_hash: str | None = None
    cost: int | None = None
    level_reason: str | None = None
    enforce_entry: str | None = None
    """What to put in the enforce list to allow this version only. None if its level needs no entry."""
    errors: list[Problem] = []
    warnings: list[Problem] = []

    @classmethod
    def of(cls, entry: Entry, situation: Situation) -> Self:
        file, shown = entry.file, super().of(entry, situation)
        shown.path, shown.errors, shown.warnings = file.origin.path, list(file.errors), list(file.warnings)
        if rule := file.rule:
            shown.description, shown.message = rule.description, rule.message
            shown.on, shown.when, shown.cost = rule.on, rule.program.source.strip(), rule.program.cost
            shown.target, shown.cooldown = rule.target, format_duration(rule.cooldown)
            shown.expression_hash = rule.expression_hash
            shown.level_reason = level_reason(rule, situation.config.enforce)
            shown.enforce_entry = pinning_entry(rule) if rule.level.needs_listing else None
        return shown


def idle_entries(catalog: Sequence[Entry], config: RulesConfig) -> Iterator[str]:
    """A sentence for each entry of the two lists that names no loaded rule, or another version of one."""
    rules = {entry.file.name: entry.file.rule for entry in catalog}
    loaded = [(entry.file.name, entry.file.rule.hash) for entry in catalog if entry.file.rule]
    listed = [("enforce", entry, enforced_name(entry)) for entry in config.enforce]
    for key, entry, name in dict.fromkeys(listed + [("disable", name, name) for name in config.disable]):
        where = f'the {key} list in policy.toml has "{entry}"'
        if name not in rules:
            yield f"{where}, which names no loaded rule{did_you_mean(name, rules)}"
        elif (
            key == "enforce"
            and (rule := rules[name])
            and not any(is_enforced(*each, [entry]) for each in loaded)
        ):
            yield f'{where}, which pins another version; the loaded one is "{pinning_entry(rule)}"'


def idle_repos(repos: Sequence[RepoRules]) -> Iterator[str]:
    """A sentence for each policy repo whose rules are not loaded."""
    for repo in repos:
        if repo.commit is None:
            never = f"it was never synced from this remote and branch; run `harness policy sync {repo.name}`"
            yield f'the policy repo "{repo.name}" supplies no rules: {repo.fault or never}'
