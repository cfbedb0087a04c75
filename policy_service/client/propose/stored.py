"""Proposals from the proposal store."""

from policy_engine.rules.source import RuleText
from policy_service.api.connect import Api
from policy_service.api.proposal_store import ProposalFilter, ProposalName, Settlement
from policy_service.client.propose.results import Outcome, Proposal, State
from policy_service.proposals.models import Ending

_ENDINGS: dict[State, Ending] = {
    "opened": "proposed",
    "updated": "proposed",
    "duplicate": "duplicate",
    "suppressed": "suppressed",
}


def waiting_names(api: Api) -> list[str]:
    """Oldest first."""
    return [each.rule for each in api.proposal_store.listing(ProposalFilter()).proposals]


def stored_proposal(api: Api, name: str) -> Proposal:
    found = api.proposal_store.get(ProposalName(rule=name))
    return Proposal(
        rule=RuleText(path=f"proposals/{name}.toml", text=found.text),
        tests=RuleText(path=f"proposals/tests/{name}.toml", text=found.tests) if found.tests else None,
        rationale=found.rationale,
        stored_id=found.id,
    )


def settle(api: Api, stored_id: int, outcome: Outcome) -> None:
    """One that is invalid goes on waiting, since a change of settings may mend it."""
    if ending := _ENDINGS.get(outcome.state):
        api.proposal_store.settle(Settlement(id=stored_id, ending=ending, url=outcome.url))
