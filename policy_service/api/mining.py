"""Mining rules from history, with no model."""

from dataclasses import dataclass

from aggregates.model import Model
from backtest.mining.mine import mine
from backtest.mining.results import Mined
from policy_service.api.choice import RuleChoice, chosen_rules
from policy_service.api.operation import operation
from policy_service.period import stored_span
from policy_service.workspace import Workspace


class MineRequest(Model):
    since: str = "30d"
    until: str | None = None


@dataclass(frozen=True)
class MiningService:
    workspace: Workspace

    @operation("RuleService", "FindSigns", "read", heavy=True)
    def find(self, request: MineRequest) -> Mined:
        loaded = [entry.file.rule for entry in chosen_rules(self.workspace, RuleChoice()) if entry.file.rule]
        with self.workspace.reading() as db:
            return mine(db, stored_span(db, request.since, request.until, self.workspace.now()), loaded)
