"""Promoting facts to the fleet's scope, and expiring them."""

import json
from collections.abc import Collection

from fleet_memory.facts.fact import FLEET, STANDING, Fact, load_fact, select_facts
from fleet_memory.facts.store import FactStore, change_status
from fleet_memory.facts.support import Promotion, Vote, VoteWeigher, votes_on
from harness_policy.errors import RefusedError
from harness_policy.store.sql import run

_VETO_OVER = "status = 'pending_promotion' AND distrust = '' AND told_us + paused_us + $window <= $now"
_DUE = f"({STANDING} AND expires_us <= $now) OR ({_VETO_OVER})"


def veto_ends(fact: Fact, promotion: Promotion) -> int | None:
    """When silence promotes the fact. None while its clock does not run."""
    if fact.status != "pending_promotion" or fact.told_us is None or fact.distrust:
        return None
    return fact.told_us + fact.paused_us + promotion.veto_window


def settle(book: FactStore) -> None:
    """Promote and end what is due, as if each had happened on time."""
    values = {"now": book.now, "window": book.promotion.veto_window}
    for fact in select_facts(book.db, f"{_DUE} ORDER BY since_us, id", values):
        ends = veto_ends(fact, book.promotion)
        if ends is not None and ends <= book.now and (fact.expires_us is None or ends < fact.expires_us):
            reconsider(book, fact)
            if fact.status == "pending_promotion":
                _promote(book, fact, "promoted", ends)
        if fact.expires_us is not None and fact.expires_us <= book.now:
            fact.until_us = fact.expires_us
            change_status(book.db, fact, "ended", "expired", book.now)


def reconsider(book: FactStore, fact: Fact) -> None:
    """Make the fact pending, or no longer so, as its votes now stand."""
    _follow_votes(book, fact, book.scales(), votes_on(book.db, [fact.id])[fact.id])


def reconsider_all(book: FactStore) -> None:
    """The weights, a family's record or the thresholds may have changed."""
    facts = select_facts(
        book.db,
        """status = 'pending_promotion' OR (status = 'live' AND scope <> 'fleet' AND id IN (
               SELECT fact FROM fact_votes WHERE counted AND distrust = '' AND stance = 'support'
               GROUP BY fact HAVING count(*) >= $runs AND count(DISTINCT repo) >= $repos))
           ORDER BY since_us, id""",
        {"runs": book.promotion.min_runs, "repos": book.promotion.min_repos},
    )
    if facts:
        scales, votes = book.scales(), votes_on(book.db, [fact.id for fact in facts])
        for fact in facts:
            _follow_votes(book, fact, scales, votes[fact.id])


def tell(book: FactStore, facts: Collection[str]) -> None:
    """The operator has seen these facts: start the veto window of those that are pending."""
    run(
        book.db,
        """UPDATE facts SET told_us = $now WHERE status = 'pending_promotion' AND told_us IS NULL
           AND id IN (SELECT unnest($facts::JSON::VARCHAR[]))""",
        {"now": book.now, "facts": json.dumps(list(facts))},
    )


def promote(book: FactStore, fact_id: str) -> Fact:
    """On the operator's word, whatever the votes."""
    fact = load_fact(book.db, fact_id)
    if fact.status not in ("live", "pending_promotion"):
        raise RefusedError(f"{fact.id} is {fact.status}; only a live or pending fact can be promoted")
    if fact.scope != FLEET:
        _promote(book, fact, "promoted_by_operator", book.now)
    return fact


def _promote(book: FactStore, fact: Fact, reason: str, at: int) -> None:
    fact.scope, fact.promoted_us, fact.pending_us = FLEET, at, None
    change_status(book.db, fact, "live", reason, book.now)


def _follow_votes(book: FactStore, fact: Fact, scales: VoteWeigher, votes: list[Vote]) -> None:
    if fact.scope == FLEET or fact.status not in ("live", "pending_promotion"):
        return
    qualifies = scales.tally(votes).qualifies
    if qualifies != (fact.status == "pending_promotion"):
        fact.pending_us, fact.told_us, fact.paused_us = book.now if qualifies else None, None, 0
        if qualifies:
            change_status(book.db, fact, "pending_promotion", "corroborated", book.now)
        else:
            change_status(book.db, fact, "live", "support_lost", book.now)
