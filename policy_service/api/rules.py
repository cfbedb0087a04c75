"""The loaded rules: checking, listing, backtesting and explaining them."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Annotated

from pydantic import Field

from backtest.explain.fires import add_details, explain_fires
from backtest.explain.results import Explanation
from backtest.moments import choose_moments, moments_of
from backtest.results import Backtest
from backtest.run import run_backtest, side_by_side
from harness_policy.errors import RefusedError, UsageError
from harness_policy.models import Model
from harness_policy.store.sql import Database
from harness_policy.toml import TomlError, parse_toml
from policy_engine.rules.catalog import Entry
from policy_engine.rules.load import Lint, RuleCheck
from policy_engine.rules.source import RuleText
from policy_service.api.operation import OperationGroup, operation
from policy_service.features.catalog import (
    RuleDetail,
    RuleList,
    RuleSummary,
    Situation,
    idle_entries,
    idle_repos,
)
from policy_service.features.explain import ExplainRequest, explain, only_entry
from policy_service.features.fires import MOST_DETAILED
from policy_service.runtime.period import USUAL_SINCE, stored_span
from policy_service.runtime.policy import RuleChoice, chosen_rules, loaded_rules
from policy_service.runtime.rule_sources import policy_repos
from policy_service.runtime.workspace import RulesOf, ShowingRequest, Workspace


class BacktestRequest(RuleChoice, ShowingRequest):
    """The rules to replay, and over which span."""

    since: str = USUAL_SINCE
    until: str | None = None
    sweep: bool = False
    baselines: dict[str, str | RuleText] = {}
    """By the name of a chosen rule, what to compare it against: a loaded rule's name, or a file."""
    moments: bool = False
    """Whether to choose the few fires most worth a look, and give them their details."""
    details: Annotated[int, Field(ge=0, le=MOST_DETAILED)] = 0
    """How many of each rule's latest fires get their details."""

    @property
    def whose(self) -> RulesOf:
        return (
            "caller" if any(isinstance(each, RuleText) for each in self.baselines.values()) else super().whose
        )


class Cautions(Model):
    """Warnings that policy.toml does not do what it may seem to."""

    warnings: list[str]


class BacktestReport(Model):
    """A backtest, with all that its HTML report shows."""

    backtest: Backtest
    explanations: list[Explanation]
    """Of the fires that the report lists."""


class RuleService(OperationGroup):
    """The operations under `Api.rules`."""

    @operation("RuleService", "Lint", "read", offline=True)
    def lint(self, request: RuleChoice) -> Lint:
        checks = [RuleCheck.of(entry.file) for entry in chosen_rules(self.workspace, request)]
        return Lint(ok=all(check.ok for check in checks), rules=checks)

    @operation("RuleService", "ListCautions", "read", offline=True)
    def cautions(self, request: RuleChoice) -> Cautions:
        """Where policy.toml does not do what someone who works on these rules may think."""
        try:
            config = self.workspace.config.memory.rules
        except RefusedError as error:
            # Rule files can be checked without it.
            return Cautions(warnings=[str(error)])
        silenced = [
            f'"{name}" is disabled: the disable list in policy.toml names it'
            for name in dict.fromkeys([*request.names, *(file.stem for file in request.files)])
            if name in config.disable
        ]
        idle = idle_entries(loaded_rules(self.workspace), config) if config.enforce or config.disable else ()
        return Cautions(warnings=[*silenced, *idle])

    @operation("RuleService", "Backtest", "read", heavy=True)
    def backtest(self, request: BacktestRequest) -> Backtest:
        entries = chosen_rules(self.workspace, request)
        with self.workspace.reading(request.whose, request.commands) as db:
            return backtest_entries(self.workspace, db, entries, request)

    @operation("RuleService", "Report", "read", heavy=True)
    def report(self, request: BacktestRequest) -> BacktestReport:
        """Always sweeps. The store stays open throughout, so the explanations see the backtest's rows."""
        from backtest.reports.html import MAX_COUNTED_ROWS, listed_fires

        entries, enforce = chosen_rules(self.workspace, request), self.workspace.config.memory.rules.enforce
        more = {"sweep": True, "moments": len(entries) > 1}
        with self.workspace.reading(request.whose, request.commands) as db:
            result = backtest_entries(self.workspace, db, entries, request.model_copy(update=more))
            loaded = [entry for entry in entries if entry.file.rule]
            listed, explanations = listed_fires(result), []
            for entry, replayed in zip(loaded, result.rules, strict=True):
                fires = [fire for rule, fire in listed if rule is replayed]
                explanations += explain_fires(db, entry, fires, enforce, MAX_COUNTED_ROWS)
        return BacktestReport(backtest=result, explanations=explanations)

    @operation("RuleService", "Explain", "read", heavy=True)
    def explain(self, request: ExplainRequest) -> Explanation:
        return explain(self.workspace, request)

    @operation("RuleService", "ListRules", "read")
    def list_rules(self) -> RuleList:
        catalog, situation = loaded_rules(self.workspace), self._situation()
        named = {entry.file.name for entry in catalog}
        gone = [each for each in situation.running if each.rule.name not in named]
        until = {True: "the enforce list no longer names it", False: "`harness reload`"}
        still_run = [
            f'the file of "{each.rule.name}" is gone, but the service runs it until {until[each.kept]}'
            for each in gone
        ]
        catalog += [each.entry for each in gone]
        rules = [RuleSummary.of(entry, situation) for entry in catalog]
        idle = [
            *idle_repos(policy_repos(self.workspace.home, self.workspace.config)),
            *idle_entries(catalog, situation.config),
        ]
        return RuleList(rules=sorted(rules, key=lambda each: each.rule), warnings=[*still_run, *idle])

    @operation("RuleService", "ShowRule", "read")
    def show_rule(self, request: RuleChoice) -> RuleDetail:
        return RuleDetail.of(only_entry(self.workspace, request), self._situation())

    def _situation(self) -> Situation:
        with self.workspace.reading_log() as db:
            return Situation.of(self.workspace, db)


def backtest_entries(
    workspace: Workspace, db: Database, entries: Sequence[Entry], request: BacktestRequest
) -> Backtest:
    """For operations that do more with the same rules and rows. `entries` stands for the request's choice."""
    if strays := request.baselines.keys() - {entry.file.name for entry in entries}:
        raise UsageError(f'"{min(strays)}" has a baseline, but is not among the rules to replay')
    baselines = {name: _baseline(workspace, given) for name, given in request.baselines.items()}
    span = stored_span(db, request.since, request.until, workspace.now())
    enforce = workspace.config.memory.rules.enforce
    result = run_backtest(db, entries, span, enforce, sweep=request.sweep, baselines=baselines)
    result.moments = choose_moments(result.rules) if request.moments else None
    moments = moments_of(result)
    rules = [entry.file.rule for entry in entries if entry.file.rule]
    jobs = []
    for rule, replayed in zip(rules, result.rules, strict=True):
        latest = (replayed.gained or replayed.fires)[-request.details :] if request.details else []
        if fires := [*latest, *(fire for its, fire in moments if its is replayed)]:
            jobs.append(partial(add_details, rule=rule, fires=fires))
    side_by_side(db, jobs)
    return result


def _baseline(workspace: Workspace, given: str | RuleText) -> Entry:
    if isinstance(given, str):
        (entry,) = chosen_rules(workspace, RuleChoice(names=[given]))
        path = entry.file.origin.path
    else:
        (entry,) = chosen_rules(workspace, RuleChoice(files=[_under_its_own_name(given)]))
        path = given.path
    if not entry.file.rule:
        problem = entry.file.errors[0]
        raise RefusedError(
            f"the rule to compare against does not load: {path}:{problem.line}:{problem.column}: "
            f"{problem.message}"
        )
    return entry


def _under_its_own_name(file: RuleText) -> RuleText:
    """An earlier version is often a copy such as `old.toml`, whose stem is not the rule's name."""
    with suppress(TomlError, KeyError):
        return file.model_copy(update={"path": f"{parse_toml(file.text)['name']}.toml"})
    return file
