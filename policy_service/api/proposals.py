"""Mining rules, storing proposals and preparing their pull requests. Nothing here touches git or a forge."""

from collections.abc import Sequence

from aggregates.admission import admitting
from backtest.mining.mine import Mined, mine
from harness_policy.errors import RefusedError, did_you_mean
from harness_policy.models import Model
from harness_policy.text import clipped
from policy_service.api.operation import OperationGroup, operation
from policy_service.features.proposals import models
from policy_service.features.proposals.intake import loaded_expressions, store_proposal
from policy_service.features.proposals.models import (
    Ending,
    Prepared,
    PrepareRequest,
    ProposalAnswer,
    ProposalDraft,
    ProposalSummary,
    StoredProposal,
)
from policy_service.runtime.period import stored_span
from policy_service.runtime.policy import RuleChoice, chosen_rules


class ProposalFilter(Model):
    """Which stored proposals to list."""

    only_waiting: bool = True


class ProposalList(Model):
    """Some stored proposals."""

    proposals: list[ProposalSummary]
    """Oldest first."""


class ProposalName(Model):
    """The name of a stored proposal."""

    rule: str
    """Stands for the latest proposal of this name."""


class Settlement(Model):
    """What `rules propose` made of a stored proposal."""

    id: int
    ending: Ending
    url: str | None = None


class MineRequest(Model):
    """The span of history to mine."""

    since: str = "all"
    until: str | None = None


class ProposalService(OperationGroup):
    """The operations under `Api.proposals`."""

    @operation("RuleService", "StoreProposal", "control", heavy=True)
    def store(self, request: ProposalDraft) -> ProposalAnswer:
        """Check a rule, backtest it, and keep it for `rules propose`. It is never evaluated live."""
        return store_proposal(self.workspace, request)

    @operation("RuleService", "ListProposals", "read")
    def listing(self, request: ProposalFilter) -> ProposalList:
        loaded = loaded_expressions(self.workspace)
        with self.workspace.reading() as db:
            stored = models.summaries(db, loaded)
        return ProposalList(
            proposals=[each for each in stored if each.state == "waiting" or not request.only_waiting]
        )

    @operation("RuleService", "GetProposal", "read")
    def get(self, request: ProposalName) -> StoredProposal:
        loaded = loaded_expressions(self.workspace)
        with self.workspace.reading() as db:
            return models.with_content(db, _named(models.summaries(db, loaded), request.rule))

    @operation("RuleService", "DiscardProposal", "control")
    def discard(self, request: ProposalName) -> ProposalSummary:
        """Its expression cannot be stored again."""
        loaded = loaded_expressions(self.workspace)
        with self.workspace.writing() as db, admitting(db):
            found = _named(models.summaries(db, loaded), request.rule)
            if found.state not in ("waiting", "discarded"):
                remedy = f"; to reject it, close {found.url}" if found.state == "proposed" else ""
                raise RefusedError(f'the proposal "{found.rule}" is {found.state}, not waiting{remedy}')
            models.set_state(db, found.id, "discarded")
        return found.model_copy(update={"state": "discarded"})

    @operation("RuleService", "SettleProposal", "control")
    def settle(self, request: Settlement) -> ProposalSummary:
        """Record what `rules propose` made of a proposal, which then no longer waits."""
        with self.workspace.writing() as db, admitting(db):
            models.set_state(db, request.id, request.ending, request.url)
            if found := [each for each in models.summaries(db, ()) if each.id == request.id]:
                return found[0]
        raise RefusedError(f"no stored proposal has the id {request.id}")

    @operation("RuleService", "FindSigns", "read", heavy=True)
    def find_signs(self, request: MineRequest) -> Mined:
        """Search history for early signs of bad endings. Nothing is stored."""
        loaded = [entry.file.rule for entry in chosen_rules(self.workspace, RuleChoice()) if entry.file.rule]
        with self.workspace.reading("operator") as db:
            return mine(db, stored_span(db, request.since, request.until, self.workspace.now()), loaded)

    @operation("RuleService", "Mine", "control", heavy=True)
    def mine(self, request: MineRequest) -> Mined:
        """Search history for early signs of bad endings, and store each new one as a proposal."""
        result = self.find_signs(request)
        # By name, since a threshold moves as history grows, and what was discarded must not come back.
        states = {
            each.rule: each.state for each in self.listing(ProposalFilter(only_waiting=False)).proposals
        }
        for rule in result.rules:
            if rule.rule in states:
                rule.not_stored = f"a proposal of this name was stored before, and is {states[rule.rule]}"
                continue
            answer = self.store(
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

    @operation("RuleService", "PrepareProposal", "read", heavy=True)
    def prepare(self, request: PrepareRequest) -> Prepared:
        """The same request, journal, configuration and label key give the same bytes."""
        from policy_service.features.proposals.prepare import prepare_proposal

        return prepare_proposal(self.workspace, request)


def _named(stored: Sequence[ProposalSummary], name: str) -> ProposalSummary:
    latest = {each.rule: each for each in stored}
    if name not in latest:
        hint = did_you_mean(name, latest) or "; `harness rules proposals --all` lists them"
        raise RefusedError(f'no stored proposal is named "{clipped(name, 200)}"{hint}')
    return latest[name]
