"""A proposal as it is offered, judged and kept."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from aggregates.model import Model

Ending = Literal["proposed", "duplicate", "suppressed"]
"""What `rules propose` made of a proposal."""
State = Literal["waiting", "proposed", "duplicate", "suppressed", "discarded", "replaced", "loaded"]
Reason = Literal[
    "invalid_rule",
    "invalid_level",
    "invalid_tests",
    "invalid_rationale",
    "invalid_evidence",
    "unknown_evidence",
    "enforced_name",
    "name_taken",
    "duplicate",
    "run_limit",
    "waiting_limit",
]


@dataclass(frozen=True)
class Author:
    """Who stores a proposal. The host says so, never the request."""

    name: str
    run: str = ""
    """The miner's run, if there is one. It has a limit, and may replace what it stored."""


class ProposalDraft(Model):
    text: str
    """The rule, as its file would hold it."""
    tests: str | None = None
    """The content of its test file."""
    rationale: str = ""
    evidence: list[str] = []
    """Ids of events, runs or logged fires."""
    dry_run: bool = False


class ProposalRefusal(Model):
    reason: Reason
    message: str


class BacktestSummary(Model):
    """Measured by the host, over the last 30 days of the journal."""

    since: datetime
    until: datetime
    events: int
    fires: int
    fires_per_day: float
    targets: int
    eval_errors: int
    in_words: str


class ProposalAnswer(Model):
    rule: str
    """Empty if the text names none."""
    stored: bool = False
    refusals: list[ProposalRefusal] = []
    """In a dry run, why it would be refused."""
    backtest: BacktestSummary | None = None
    """A dry run has one whenever the rule loads."""


class ProposalSummary(Model):
    id: int
    rule: str
    description: str
    level: str
    expression_hash: str
    state: State
    url: str | None
    author: str
    run: str
    stored_at: datetime
    backtest: BacktestSummary
    """As it was when the proposal was stored."""
    untrusted: bool = True
    """Always true: no person has reviewed its rule, tests or rationale."""


class StoredProposal(ProposalSummary):
    text: str
    tests: str | None
    rationale: str
    evidence: list[str]
