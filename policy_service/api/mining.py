"""Mining rules from history, with no model."""

from dataclasses import dataclass

from backtest.mining.mine import Mined, mine
from harness_policy.models import Model
from policy_service.api.operation import operation
from policy_service.api.proposal_store import ProposalFilter, ProposalStoreService
from policy_service.features.proposals.models import ProposalDraft
from policy_service.runtime.period import stored_span
from policy_service.runtime.policy import RuleChoice, chosen_rules
from policy_service.runtime.workspace import Workspace


class MineRequest(Model):
    since: str = "all"
    until: str | None = None


@dataclass(frozen=True)
class MiningService:
    workspace: Workspace

    @operation("RuleService", "FindSigns", "read", heavy=True)
    def find(self, request: MineRequest) -> Mined:
        """Search history for early signs of bad endings. Nothing is stored."""
        loaded = [entry.file.rule for entry in chosen_rules(self.workspace, RuleChoice()) if entry.file.rule]
        with self.workspace.reading() as db:
            return mine(db, stored_span(db, request.since, request.until, self.workspace.now()), loaded)

    @operation("RuleService", "Mine", "control", heavy=True)
    def mine(self, request: MineRequest) -> Mined:
        """Search history for early signs of bad endings, and store each new one as a proposal."""
        result, store = self.find(request), ProposalStoreService(self.workspace)
        # By name, since a threshold moves as history grows, and what was discarded must not come back.
        states = {
            each.rule: each.state for each in store.listing(ProposalFilter(only_waiting=False)).proposals
        }
        for rule in result.rules:
            if rule.rule in states:
                rule.not_stored = f"a proposal of this name was stored before, and is {states[rule.rule]}"
                continue
            answer = store.store(
                ProposalDraft(
                    text=rule.file_text,
                    tests=rule.tests_text,
                    rationale=rule.rationale,
                    evidence=rule.evidence,
                )
            )
            rule.stored = answer.stored
            rule.not_stored = "; ".join(refusal.message for refusal in answer.refusals) or None
        return result
