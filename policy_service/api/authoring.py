"""Operations for writing a rule: a start, its tests, and cases from history. None writes a file."""

from dataclasses import dataclass

from aggregates.model import Model
from backtest.testing.files import RuleAndTests, stray_tests
from backtest.testing.results import Report
from backtest.testing.run import run_tests
from policy_service.api.choice import RuleChoice, chosen_rules
from policy_service.workspace import Workspace


class RunTestsRequest(Model):
    """Loaded rules by name, and files. With neither, every loaded rule that is not silenced."""

    names: list[str] = []
    files: list[RuleAndTests] = []


@dataclass(frozen=True)
class AuthoringService:
    workspace: Workspace

    def test(self, request: RunTestsRequest) -> Report:
        pairs = []
        if request.names or not request.files:
            entries = chosen_rules(self.workspace, RuleChoice(names=request.names))
            pairs = [RuleAndTests.of(entry.file.origin) for entry in entries]
        if not request.names and not request.files:
            pairs += stray_tests(self.workspace.home.rules_folder)
        return run_tests(list({pair.rule.path: pair for pair in (*pairs, *request.files)}.values()))
