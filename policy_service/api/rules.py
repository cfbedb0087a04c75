"""Operations on rules."""

from dataclasses import dataclass

from backtest.results import Backtest
from backtest.run import run_backtest
from policy_engine.rules.lint import Lint, RuleCheck
from policy_engine.rules.source import RuleText
from policy_service.api.choice import RuleChoice, chosen_rules
from policy_service.period import stored_span
from policy_service.workspace import Workspace


class BacktestRequest(RuleChoice):
    since: str = "30d"
    until: str | None = None
    sweep: bool = False
    baselines: dict[str, str | RuleText] = {}
    """By the name of a chosen rule, what to compare it against: a loaded rule's name, or a file."""


@dataclass(frozen=True)
class RuleService:
    workspace: Workspace

    def lint(self, request: RuleChoice) -> Lint:
        checks = [RuleCheck.of(entry.file) for entry in chosen_rules(self.workspace, request)]
        return Lint(ok=all(check.ok for check in checks), rules=checks)

    def backtest(self, request: BacktestRequest) -> Backtest:
        entries, enforce = chosen_rules(self.workspace, request), self.workspace.config.memory.rules.enforce
        with self.workspace.reading() as db:
            span = stored_span(db, request.since, request.until, self.workspace.now())
            return run_backtest(db, entries, span, enforce)
