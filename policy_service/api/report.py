"""A backtest together with the explanations that its HTML report shows."""

from dataclasses import dataclass

from backtest.explain.fires import explain_fires
from backtest.explain.results import Explanation
from backtest.reports.html import MAX_COUNTED_ROWS, listed_fires
from backtest.results import Backtest
from harness_policy.models import Model
from policy_service.api.operation import operation
from policy_service.api.rules import BacktestRequest, backtest_entries
from policy_service.runtime.policy import chosen_rules
from policy_service.runtime.workspace import Workspace


class Report(Model):
    backtest: Backtest
    explanations: list[Explanation]
    """Of the fires that the report lists."""


@dataclass(frozen=True)
class ReportService:
    workspace: Workspace

    @operation("RuleService", "Report", "read", heavy=True)
    def backtest(self, request: BacktestRequest) -> Report:
        """Always sweeps. The store stays open throughout, so the explanations see the backtest's rows."""
        entries, enforce = chosen_rules(self.workspace, request), self.workspace.config.memory.rules.enforce
        with self.workspace.reading() as db:
            result = backtest_entries(self.workspace, db, entries, request.model_copy(update={"sweep": True}))
            loaded = [entry for entry in entries if entry.file.rule]
            listed, explanations = listed_fires(result), []
            for entry, replayed in zip(loaded, result.rules, strict=True):
                fires = [fire for rule, fire in listed if rule is replayed]
                explanations += explain_fires(db, entry, fires, enforce, MAX_COUNTED_ROWS)
        return Report(backtest=result, explanations=explanations)
