"""Renewing or ending suspect facts, which a consolidator does."""

import json
from collections.abc import Sequence

from fleet_memory.facts.anchor import parse_anchors, set_anchors, unresolved_anchors
from fleet_memory.facts.fact import Fact, Status, Witness, checked_text, select_facts
from fleet_memory.facts.promotion import reconsider
from fleet_memory.facts.recall import visible_fact
from fleet_memory.facts.recording import require_run
from fleet_memory.facts.store import FactStore, change_status
from harness_policy.errors import RefusedError
from harness_policy.store.sql import run, scalar

MAX_REVERIFIED_PER_RUN = 5


def suspect_queue(store: FactStore, witness: Witness) -> list[Fact]:
    """What this run may still renew or end, longest suspect first. Pass them to `recall.serve`."""
    if not witness.consolidator:
        raise RefusedError("only a one-shot named in [memory] consolidators re-verifies facts")
    require_run(witness)
    done = scalar(store.db, "SELECT count(*) FROM fact_reverifications WHERE run = $run", vars(witness))
    return select_facts(
        store.db,
        """status = 'suspect' AND kind = 'asserted' AND list_contains($repos::JSON::VARCHAR[], repo)
           ORDER BY suspect_us, since_us, id LIMIT $left""",
        {"repos": json.dumps(witness.repos), "left": max(0, MAX_REVERIFIED_PER_RUN - done)},
    )


def renew_suspect(
    store: FactStore, witness: Witness, fact_id: str, reason: str = "", anchors: Sequence[str] = ()
) -> Status:
    """It still holds: at `anchors`, else at its own as they are now. Gives its new status."""
    fact = _take(store, witness, fact_id)
    wanted = parse_anchors(anchors, fact.repo) or unresolved_anchors(store.db, fact.id)
    set_anchors(store.db, fact.id, [store.resolve(store.db, anchor) for anchor in wanted])
    if fact.told_us is not None and fact.suspect_us is not None:
        fact.paused_us += store.now - fact.suspect_us
    fact.commits, fact.suspect_us = 0, None
    status: Status = "live" if fact.pending_us is None else "pending_promotion"
    change_status(
        store.db, fact, status, "renewed", store.now, by=witness, detail=checked_text("reason", reason)
    )
    reconsider(store, fact)
    return fact.status


def end_suspect(store: FactStore, witness: Witness, fact_id: str, reason: str = "") -> Status:
    fact = _take(store, witness, fact_id)
    fact.until_us = store.now
    change_status(
        store.db, fact, "ended", "refuted", store.now, by=witness, detail=checked_text("reason", reason)
    )
    return fact.status


def _take(store: FactStore, witness: Witness, fact_id: str) -> Fact:
    queue = [fact.id for fact in suspect_queue(store, witness)]
    fact = visible_fact(store.db, witness, fact_id)
    if fact.status != "suspect":
        raise RefusedError(f"{fact.id} is {fact.status}; only a suspect fact is re-verified")
    if fact.id not in queue:
        left = f"next are {', '.join(queue)}" if queue else "none is left for this run"
        raise RefusedError(
            f"a run re-verifies its repos' {MAX_REVERIFIED_PER_RUN} oldest suspect facts; {left}"
        )
    values = {"fact": fact.id, "run": witness.run, "now": store.now}
    run(store.db, "INSERT INTO fact_reverifications VALUES ($fact, $run, $now)", values)
    return fact
