"""Promoting facts to the fleet's scope, and expiring them."""

import json
from collections.abc import Collection

from fleet_memory.facts.fact import FLEET, NOT_ENDED, OBSERVED_PREFIX, Fact, load_fact, select_facts
from fleet_memory.facts.store import FactStore, change_status
from fleet_memory.facts.support import Promotion, Vote, VoteWeigher, votes_on
from harness_policy.errors import RefusedError
from harness_policy.store.sql import Database, run

_VETO_OVER = "status = 'pending_promotion' AND distrust = '' AND told_us + paused_us + $window <= $now"
_DUE = f"({NOT_ENDED} AND expires_us <= $now) OR ({_VETO_OVER})"


def veto_ends(fact: Fact, promotion: Promotion) -> int | None:
    """When silence promotes the fact. None while its clock does not run."""
    if fact.status != "pending_promotion" or fact.told_us is None or fact.distrust:
        return None
    return fact.told_us + fact.paused_us + promotion.veto_window


def settle(store: FactStore) -> None:
    """Promote and end what is due, as if each had happened on time."""
    values = {"now": store.now, "window": store.promotion.veto_window}
    for fact in select_facts(store.db, f"{_DUE} ORDER BY since_us, id", values):
        ends = veto_ends(fact, store.promotion)
        if ends is not None and ends <= store.now and (fact.expires_us is None or ends < fact.expires_us):
            reconsider(store, fact)
            if fact.status == "pending_promotion":
                _promote(store, fact, "promoted", ends)
        if fact.expires_us is not None and fact.expires_us <= store.now:
            fact.until_us = fact.expires_us
            change_status(store.db, fact, "ended", "expired", store.now)


def reconsider(store: FactStore, fact: Fact) -> None:
    """Make the fact pending, or no longer so, as its votes now stand."""
    _follow_votes(store, fact, store.weigher(), votes_on(store.db, [fact.id])[fact.id])


def reconsider_all(store: FactStore) -> None:
    """The weights, a family's record or the thresholds may have changed."""
    facts = select_facts(
        store.db,
        """status = 'pending_promotion' OR (status = 'live' AND scope <> 'fleet' AND id IN (
               SELECT fact FROM fact_votes WHERE counted AND distrust = '' AND stance = 'support'
               GROUP BY fact HAVING count(*) >= $runs AND count(DISTINCT repo) >= $repos))
           ORDER BY since_us, id""",
        {"runs": store.promotion.min_runs, "repos": store.promotion.min_repos},
    )
    if facts:
        weigher, votes = store.weigher(), votes_on(store.db, [fact.id for fact in facts])
        for fact in facts:
            _follow_votes(store, fact, weigher, votes[fact.id])


def tell(store: FactStore, facts: Collection[str]) -> None:
    """The operator has seen these facts: start the veto window of those that are pending."""
    run(
        store.db,
        """UPDATE facts SET told_us = $now WHERE status = 'pending_promotion' AND told_us IS NULL
           AND id IN (SELECT unnest($facts::JSON::VARCHAR[]))""",
        {"now": store.now, "facts": json.dumps(list(facts))},
    )


def leave_out_step(db: Database, since: int, until: int) -> None:
    """The clock has stepped from one time to the other. No veto window gets shorter, or longer than whole."""
    run(
        db,
        """UPDATE facts SET paused_us = least(
               paused_us + greatest($until - greatest($since, told_us), 0), $until - told_us)
           WHERE status = 'pending_promotion' AND told_us IS NOT NULL""",
        {"since": since, "until": until},
    )


def promote(store: FactStore, fact_id: str) -> Fact:
    """On the operator's word, whatever the votes."""
    if fact_id.startswith(OBSERVED_PREFIX):
        raise RefusedError("an observed fact stays in its repo; say it yourself with `harness facts assert`")
    fact = load_fact(store.db, fact_id)
    if fact.status not in ("live", "pending_promotion"):
        raise RefusedError(f"{fact.id} is {fact.status}; only a live or pending fact can be promoted")
    if fact.scope != FLEET:
        _promote(store, fact, "promoted_by_operator", store.now)
    return fact


def _promote(store: FactStore, fact: Fact, reason: str, at: int) -> None:
    fact.scope, fact.promoted_us, fact.pending_us = FLEET, at, None
    change_status(store.db, fact, "live", reason, store.now)


def _follow_votes(store: FactStore, fact: Fact, weigher: VoteWeigher, votes: list[Vote]) -> None:
    if fact.scope == FLEET or fact.status not in ("live", "pending_promotion"):
        return
    qualifies = weigher.tally(votes).qualifies
    if qualifies != (fact.status == "pending_promotion"):
        fact.pending_us, fact.told_us, fact.paused_us = store.now if qualifies else None, None, 0
        if qualifies:
            change_status(store.db, fact, "pending_promotion", "corroborated", store.now)
        else:
            change_status(store.db, fact, "live", "support_lost", store.now)
