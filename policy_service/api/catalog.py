"""The loaded rules, as `rules list` and `rules show` give them."""

from collections.abc import Iterator, Sequence
from typing import Literal, Self

from aggregates.errors import did_you_mean
from aggregates.model import Model
from aggregates.schema import Kind
from aggregates.times import format_duration
from backtest.explain.results import Mode
from backtest.explain.standing import enforced_name, level_reason, mode_of, pinning_entry
from policy_engine.authority import Level, effective_level, is_enforced, restrains
from policy_engine.repo.contents import RepoRules
from policy_engine.rules.catalog import Entry
from policy_engine.rules.problem import Problem, Reason
from policy_engine.rules.rule import Target
from policy_service.config import RulesConfig


class RuleSummary(Model):
    """What only a rule that loaded can say is None for a faulty one."""

    rule: str
    source: str
    hash: str | None = None
    mode: Mode | Literal["shadow"]
    reason: Reason | Literal["silenced"] | None = None
    """Why it is disabled."""
    detail: str | None
    """Why it is not active, in words."""
    declared_level: Level | None = None
    level: Level | None = None
    replaces_starter: bool = False
    commit: str | None = None
    """Of the policy repo that it came from."""

    @classmethod
    def of(cls, entry: Entry, config: RulesConfig) -> Self:
        mode, detail = mode_of(entry)
        summary = cls(rule=entry.file.name, source=entry.source, mode=mode, detail=detail)
        summary.replaces_starter, summary.commit = entry.replaces is not None, entry.commit
        if mode == "active" and entry.commit and config.shadow_period:
            summary.mode, summary.detail = "shadow", _shadow_detail(entry, config)
        if rule := entry.file.rule:
            summary.hash, summary.declared_level = rule.hash, rule.level
            summary.level = effective_level(rule.name, rule.hash, rule.level, config.enforce)
            summary.reason = "silenced" if entry.silenced else None
        else:
            summary.reason = entry.file.errors[0].reason
        return summary


class RuleList(Model):
    rules: list[RuleSummary]
    warnings: list[str]
    """Entries of the enforce and disable lists that have no effect, and policy repos that supply nothing."""


class RuleDetail(RuleSummary):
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
    def of(cls, entry: Entry, config: RulesConfig) -> Self:
        file, shown = entry.file, super().of(entry, config)
        shown.path, shown.errors, shown.warnings = file.origin.path, list(file.errors), list(file.warnings)
        if rule := file.rule:
            shown.description, shown.message = rule.description, rule.message
            shown.on, shown.when, shown.cost = rule.on, rule.program.source.strip(), rule.program.cost
            shown.target, shown.cooldown = rule.target, format_duration(rule.cooldown)
            shown.expression_hash = rule.expression_hash
            shown.level_reason = level_reason(rule, config.enforce)
            shown.enforce_entry = pinning_entry(rule) if restrains(rule.level) else None
        return shown


def idle_entries(catalog: Sequence[Entry], config: RulesConfig) -> Iterator[str]:
    """A sentence for each entry of the two lists that names no loaded rule, or another version of one."""
    rules = {entry.file.name: entry.file.rule for entry in catalog}
    listed = [("enforce", entry, enforced_name(entry)) for entry in config.enforce]
    for key, entry, name in dict.fromkeys(listed + [("disable", name, name) for name in config.disable]):
        where = f'the {key} list in policy.toml has "{entry}"'
        if name not in rules:
            yield f"{where}, which names no loaded rule{did_you_mean(name, rules)}"
        elif key == "enforce" and (rule := rules[name]) and not is_enforced(name, rule.hash, [entry]):
            yield f'{where}, which pins another version; the loaded one is "{pinning_entry(rule)}"'


def idle_repos(repos: Sequence[RepoRules]) -> Iterator[str]:
    """A sentence for each policy repo whose rules are not loaded."""
    for repo in repos:
        if repo.commit is None:
            never = f"it was never synced from this remote and branch; run `harness policy sync {repo.name}`"
            yield f'the policy repo "{repo.name}" supplies no rules: {repo.fault or never}'


def _shadow_detail(entry: Entry, config: RulesConfig) -> str:
    period = format_duration(config.shadow_period)
    meanwhile = "; until then the starter rule of its name acts" if entry.replaces else ""
    return f"it does nothing until a service has run with this version for {period}{meanwhile}"
