"""A proposal as it is offered, judged and kept, and its table. Write only inside `admitting`."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from harness_policy.models import Model
from harness_policy.store.sql import Database, run
from harness_policy.times import to_datetime
from policy_engine.rules.rule import Rule
from policy_engine.rules.source import RuleText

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
    """A rule that is offered to the proposal store."""

    text: str
    """The rule, as its file would hold it."""
    tests: str | None = None
    """The content of its test file."""
    rationale: str = ""
    evidence: list[str] = []
    """Ids of events, runs or logged fires."""
    dry_run: bool = False


class ProposalRefusal(Model):
    """One reason why a draft is not stored."""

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
    """What the proposal store made of a draft."""

    rule: str
    """Empty if the text names none."""
    stored: bool = False
    refusals: list[ProposalRefusal] = []
    """In a dry run, why it would be refused."""
    backtest: BacktestSummary | None = None
    """A dry run has one whenever the rule loads."""


class ProposalSummary(Model):
    """A stored proposal, without its texts."""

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
    """A stored proposal in full."""

    text: str
    tests: str | None
    rationale: str
    evidence: list[str]


_PLAIN = ("id", "rule", "description", "level", "expression_hash", "state", "url", "author", "run")
_CONTENT = ("text", "tests", "rationale", "evidence")


def summaries(db: Database, loaded: Collection[str]) -> list[ProposalSummary]:
    """Oldest first. One whose expression hash is among `loaded` has arrived, by whichever way."""
    rows = db.execute(f"SELECT stored_us, backtest, {', '.join(_PLAIN)} FROM proposals ORDER BY id")
    found = [
        ProposalSummary(
            stored_at=to_datetime(stored),
            backtest=BacktestSummary.model_validate_json(backtest),
            **dict(zip(_PLAIN, plain, strict=True)),
        )
        for stored, backtest, *plain in rows.fetchall()
    ]
    for each in found:
        if each.state in ("waiting", "proposed") and each.expression_hash in loaded:
            each.state = "loaded"
    return found


def with_content(db: Database, summary: ProposalSummary) -> StoredProposal:
    (row,) = db.execute(f"SELECT {', '.join(_CONTENT)} FROM proposals WHERE id = ?", [summary.id]).fetchall()
    return StoredProposal(**dict(summary), **dict(zip(_CONTENT, row, strict=True)))


def insert(
    db: Database, rule: Rule, draft: ProposalDraft, author: Author, backtest: BacktestSummary, now: int
) -> None:
    """It takes the place of a waiting proposal of its name."""
    db.execute("UPDATE proposals SET state = 'replaced' WHERE state = 'waiting' AND rule = ?", [rule.name])
    values = {
        "rule": rule.name,
        "description": rule.description,
        "level": rule.level,
        "expression_hash": rule.expression_hash,
        "text": draft.text,
        "tests": draft.tests,
        "rationale": draft.rationale.strip(),
        "evidence": list(dict.fromkeys(draft.evidence)),
        "author": author.name,
        "run": author.run,
        "stored_us": now,
        "backtest": backtest.model_dump_json(),
    }
    run(
        db,
        f"""INSERT INTO proposals (id, {", ".join(values)})
        SELECT coalesce(max(id), 0) + 1, {", ".join(f"${name}" for name in values)} FROM proposals""",
        values,
    )


def set_state(db: Database, proposal_id: int, state: State, url: str | None = None) -> None:
    db.execute(
        "UPDATE proposals SET state = ?, url = coalesce(?, url) WHERE id = ?", [state, url, proposal_id]
    )


class PrepareRequest(Model):
    """A rule to turn into the content of a pull request."""

    rule: RuleText
    tests: RuleText | None = None
    baseline: RuleText | None = None
    """The version on the policy repo's default branch. Without one, a starter of this name is compared."""
    rationale: str = ""
    mined: bool = False
    """Whether it is a stored proposal, which no person has written."""
    public: bool = True
    policy_commit: str
    actor: str
    dry_run: bool = False
    """Makes no label key where there is none yet."""
    own_repo: str = ""
    """The repository that it is proposed to, as events name it."""


class Prepared(Model):
    """With problems the proposal is invalid, and has no title, body or files."""

    rule: str
    hash: str = ""
    expression_hash: str = ""
    """Both hashes are empty if the rule does not load."""
    problems: list[str] = []
    """For the operator alone: they may name the fleet."""
    warnings: list[str] = []
    """For the operator alone, too."""
    title: str = ""
    body: str = ""
    files: dict[str, str] = {}
    """By their paths in the policy repo."""
