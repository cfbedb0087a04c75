"""What is proposed, and what became of it."""

from typing import Literal

from harness_policy.models import Model
from policy_engine.rules.source import RuleText
from policy_service.api.groups import Api
from policy_service.api.proposals import ProposalFilter, ProposalName, Settlement
from policy_service.features.proposals.models import Ending

State = Literal["opened", "updated", "duplicate", "suppressed", "waiting", "invalid"]


class ProposedRule(Model):
    """A rule to propose, with its tests and its rationale."""

    rule: RuleText
    tests: RuleText | None = None
    rationale: str = ""
    stored_id: int | None = None
    """Set if it comes from the proposal store."""


class ProposalOutcome(Model):
    """What became of one proposal."""

    rule: str
    state: State
    """In a dry run, what would happen."""
    unchanged: bool = False
    """With `updated`: the pull request had this rule, evidence and body already."""
    url: str | None = None
    detail: str | None = None
    comment: str | None = None
    """The last review comment of the pull request that suppresses it."""
    body: str | None = None
    """In a dry run, the pull request's body."""


class Proposed(Model):
    """The result of `harness rules propose`."""

    outcomes: list[ProposalOutcome] = []
    """In the order given. A rule whose pull request could not be made has only an error."""
    warnings: list[str] = []
    errors: list[str] = []

    @property
    def ok(self) -> bool:
        return not self.errors and all(outcome.state != "invalid" for outcome in self.outcomes)


_ENDINGS: dict[State, Ending] = {
    "opened": "proposed",
    "updated": "proposed",
    "duplicate": "duplicate",
    "suppressed": "suppressed",
}


def waiting_names(api: Api) -> list[str]:
    """Oldest first."""
    return [each.rule for each in api.proposals.listing(ProposalFilter()).proposals]


def stored_proposal(api: Api, name: str) -> ProposedRule:
    found = api.proposals.get(ProposalName(rule=name))
    return ProposedRule(
        rule=RuleText(path=f"proposals/{name}.toml", text=found.text),
        tests=RuleText(path=f"proposals/tests/{name}.toml", text=found.tests) if found.tests else None,
        rationale=found.rationale,
        stored_id=found.id,
    )


def settle(api: Api, stored_id: int, outcome: ProposalOutcome) -> None:
    """One that is invalid goes on waiting, since a change of settings may mend it."""
    if ending := _ENDINGS.get(outcome.state):
        api.proposals.settle(Settlement(id=stored_id, ending=ending, url=outcome.url))
