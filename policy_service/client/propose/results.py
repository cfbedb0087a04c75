"""What is proposed, and what became of it."""

from typing import Literal

from aggregates.model import Model
from policy_engine.rules.source import RuleText

State = Literal["opened", "updated", "duplicate", "suppressed", "waiting", "invalid"]


class Proposal(Model):
    rule: RuleText
    tests: RuleText | None = None
    rationale: str = ""
    stored_id: int | None = None
    """Set if it comes from the proposal store."""


class Outcome(Model):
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
    outcomes: list[Outcome] = []
    """In the order given. A rule whose pull request could not be made has only an error."""
    warnings: list[str] = []
    errors: list[str] = []

    @property
    def ok(self) -> bool:
        return not self.errors and all(outcome.state != "invalid" for outcome in self.outcomes)
