"""Operations on stored proposals."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from aggregates.admission import admitting
from harness_policy.errors import RefusedError, did_you_mean
from harness_policy.models import Model
from harness_policy.text import clipped
from policy_service.api.operation import operation
from policy_service.features.proposals import models
from policy_service.features.proposals.intake import loaded_expressions, store_proposal
from policy_service.features.proposals.models import (
    Author,
    Ending,
    ProposalAnswer,
    ProposalDraft,
    ProposalSummary,
    StoredProposal,
)
from policy_service.runtime.workspace import Workspace


class ProposalFilter(Model):
    only_waiting: bool = True


class ProposalList(Model):
    proposals: list[ProposalSummary]
    """Oldest first."""


class ProposalName(Model):
    rule: str
    """Stands for the latest proposal of this name."""


class Settlement(Model):
    id: int
    ending: Ending
    url: str | None = None


@dataclass(frozen=True)
class ProposalStoreService:
    workspace: Workspace

    @operation("RuleService", "StoreProposal", "control", heavy=True)
    def store(self, request: ProposalDraft) -> ProposalAnswer:
        """Check a rule, backtest it, and keep it for `rules propose`. It is never evaluated live."""
        return store_proposal(self.workspace, request, _author(self.workspace))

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


def _author(workspace: Workspace) -> Author:
    caller = workspace.caller
    if caller is None or caller.pid == os.getpid():
        return Author("service" if workspace.service else "operator")
    if caller.miner_run:
        return Author("miner", caller.miner_run)
    return Author("token" if caller.tier else "operator")


def _named(stored: Sequence[ProposalSummary], name: str) -> ProposalSummary:
    latest = {each.rule: each for each in stored}
    if name not in latest:
        hint = did_you_mean(name, latest) or "; `harness rules proposals --all` lists them"
        raise RefusedError(f'no stored proposal is named "{clipped(name, 200)}"{hint}')
    return latest[name]
