"""The facts at one moment, and every change of one, each with its `fact_event`."""

from dataclasses import astuple, dataclass, fields

from aggregates.admission import append_events
from fleet_memory.facts.anchor import Resolver
from fleet_memory.facts.fact import CONFIDENCE_PER_COMMIT, FACT_COLUMNS, Fact, Status, Witness, load_fact
from fleet_memory.facts.support import Promotion, VoteWeigher, Weights
from harness_policy.store.sql import Database, run, scalar

_SUSPECT_BELOW = 0.3

_CHANGING = (
    "scope", "status", "reason", "until_us", "expires_us", "commits", "suspect_us", "pending_us", "told_us",
    "paused_us", "promoted_us", "retracted_us",
)  # fmt: skip


@dataclass(frozen=True)
class FactStore:
    """The stored facts at one moment, with the settings that changes to them need."""

    db: Database
    now: int
    resolve: Resolver
    weights: Weights
    promotion: Promotion

    def weigher(self) -> VoteWeigher:
        return VoteWeigher(self.db, self.weights, self.promotion)


def make_suspect(db: Database, fact_id: str, reason: str, now: int, detail: str = "") -> bool:
    """Whether that changed anything. `reason` is a word for rules, such as `anchor_changed`."""
    fact = load_fact(db, fact_id)
    if fact.status not in ("live", "pending_promotion"):
        return False
    fact.suspect_us = now
    change_status(db, fact, "suspect", reason, now, detail=detail)
    return True


def end_fact(db: Database, fact_id: str, reason: str, now: int, detail: str = "") -> bool:
    """Whether that changed anything. `reason` is a word for rules, such as `reverted`."""
    fact = load_fact(db, fact_id)
    if not fact.stands:
        return False
    fact.until_us = now
    change_status(db, fact, "ended", reason, now, detail=detail)
    return True


def count_commits(db: Database, fact_id: str, commits: int, now: int) -> bool:
    """That many more commits have touched the fact's anchors. Whether that made it suspect."""
    fact = load_fact(db, fact_id)
    fact.commits += commits
    save(db, fact)
    worn = CONFIDENCE_PER_COMMIT**fact.commits < _SUSPECT_BELOW
    return worn and make_suspect(db, fact_id, "churn", now, f"{fact.commits} commits touched its anchors")


def insert(db: Database, fact: Fact, by: Witness | None) -> None:
    marks = ", ".join("?" * len(fields(Fact)))
    db.execute(f"INSERT INTO facts ({FACT_COLUMNS}) VALUES ({marks})", astuple(fact))
    announce(db, fact, "recorded", fact.since_us, by=by)


def save(db: Database, fact: Fact) -> None:
    assignments = ", ".join(f"{name} = ${name}" for name in _CHANGING)
    run(db, f"UPDATE facts SET {assignments} WHERE id = $id", vars(fact))


def change_status(
    db: Database,
    fact: Fact,
    status: Status,
    reason: str,
    now: int,
    *,
    by: Witness | None = None,
    detail: str = "",
) -> None:
    """Also saves what else has changed in `fact`."""
    previous, fact.status, fact.reason = fact.status, status, reason
    save(db, fact)
    announce(db, fact, "status_changed", now, by=by, detail=detail, reason=reason, previous_status=previous)


def announce(
    db: Database, fact: Fact, event_type: str, now: int, *, by: Witness | None, detail: str = "", **more: str
) -> None:
    """The event names the run that caused it, if any: a rule must not hold a run for what git or time did."""
    number = 1 + scalar(db, "SELECT count(*) FROM fact_changes WHERE fact = $id", {"id": fact.id})
    event = {
        "id": f"fact:{fact.id}:{number}",
        "kind": "fact_event",
        "type": event_type,
        "at_us": now,
        "fact": fact.id,
        "fact_kind": fact.kind,
        "predicate": fact.predicate,
        "scope": fact.scope,
        "status": fact.status,
        "subject": fact.subject,
        "repo": fact.repo,
        "untrusted": bool(fact.distrust),
        "harness": by.harness if by else "",
        "run": by.run if by else "",
        "reason": "",
        "stance": "",
        **more,
    }
    run(
        db,
        """INSERT INTO fact_changes
           VALUES ($fact, $number, $at_us, $type, $status, $scope, $reason, $detail, $stance, $run)""",
        {**event, "number": number, "detail": detail},
    )
    append_events(db, [event], "native")
