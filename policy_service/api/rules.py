"""Operations on rules."""

from dataclasses import dataclass

from aggregates.errors import RefusedError, did_you_mean
from aggregates.model import Model
from backtest.results import Backtest
from backtest.run import run_backtest
from policy_engine.rules.catalog import Entry, load_catalog, load_together
from policy_engine.rules.lint import Lint, RuleCheck
from policy_engine.rules.source import RuleText
from policy_service.period import stored_span
from policy_service.workspace import Workspace


class RuleChoice(Model):
    """Loaded rules by name, and rule files. With neither, every loaded rule that is not silenced."""

    names: list[str] = []
    files: list[RuleText] = []


class BacktestRequest(RuleChoice):
    since: str = "30d"
    until: str | None = None


@dataclass(frozen=True)
class RuleService:
    workspace: Workspace

    def lint(self, request: RuleChoice) -> Lint:
        checks = [RuleCheck.of(entry.file) for entry in self._chosen(request)]
        return Lint(ok=all(check.ok for check in checks), rules=checks)

    def backtest(self, request: BacktestRequest) -> Backtest:
        entries, enforce = self._chosen(request), self.workspace.config.memory.rules.enforce
        with self.workspace.reading() as db:
            span = stored_span(db, request.since, request.until, self.workspace.now())
            return run_backtest(db, entries, span, enforce)

    def _chosen(self, choice: RuleChoice) -> list[Entry]:
        given = [Entry("file", file, silenced=False) for file in load_together(choice.files)]
        if given and not choice.names:
            return given
        catalog = load_catalog(self.workspace.home.rules_folder, self.workspace.config.memory.rules.disable)
        if not choice.names:
            return [entry for entry in catalog if not entry.silenced]
        known = {entry.file.name: entry for entry in catalog}
        for name in choice.names:
            if name not in known:
                hint = did_you_mean(name, known) or f"; the loaded rules are {', '.join(known)}"
                raise RefusedError(f'no rule or file is named "{name}"{hint}')
        return [known[name] for name in dict.fromkeys(choice.names)] + given
