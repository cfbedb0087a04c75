"""Reading and writing the `proposals` table. Write only inside `admitting`."""

from collections.abc import Collection

from aggregates.sql import Database, run
from aggregates.times import to_datetime
from policy_engine.rules.rule import Rule
from policy_service.proposals.models import (
    Author,
    BacktestSummary,
    ProposalDraft,
    ProposalSummary,
    State,
    StoredProposal,
)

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
