"""Facts, their votes and their history, as the operator sees them."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from fleet_memory.facts.anchor import anchors_of
from fleet_memory.facts.fact import Fact, Kind, Stance, Status, fact_changes
from fleet_memory.facts.promotion import veto_ends
from fleet_memory.facts.store import FactStore
from fleet_memory.facts.support import (
    VoteTally,
    votes_on,
)
from harness_policy.models import Model
from harness_policy.times import SECOND, to_datetime


class Veto(Model):
    """The window in which the operator can keep a fact from the fleet."""

    state: Literal["untold", "running", "paused", "operator_only"]
    told_at: datetime | None
    seconds_left: int
    ends_at: datetime | None
    """Only while it runs."""


class FactView(Model):
    """A fact, as the operator sees it."""

    id: str
    kind: Kind
    subject: str
    predicate: str
    value: str
    scope: str
    repo: str
    status: Status
    reason: str
    confidence: float
    commits: int
    untrusted: bool
    untrusted_because: str
    anchors: list[str]
    evidence: list[str]
    run: str
    model: str
    since: datetime
    until: datetime | None
    expires_at: datetime | None
    supporting: int
    contradicting: int
    """Votes, counted or not."""
    veto: Veto | None


class VoteView(Model):
    """A vote on a fact, and what it weighs."""

    run: str
    repo: str
    model: str
    family: str
    stance: Stance
    reason: str
    at: datetime
    counted: bool
    untrusted_because: str
    start_weight: float
    record: float
    weight: float
    """Their product, or 0 unless the vote is counted and trusted."""


class FactChange(Model):
    """One event in a fact's history."""

    event: str
    at: datetime
    type: str
    status: str
    scope: str
    reason: str
    detail: str
    stance: str
    run: str


class FactDetail(Model):
    """A fact with its votes and its history."""

    fact: FactView
    votes: list[VoteView]
    changes: list[FactChange]


class Thresholds(Model):
    """What a fact's votes must reach for its promotion."""

    repos: int
    families: int
    runs: int
    score: float
    family_cap: float


class Reckoning(Model):
    """The arithmetic of a fact's promotion."""

    fact: FactView
    votes: list[VoteView]
    tally: VoteTally
    needs: Thresholds
    weights_source: str
    weights_fault: str


def views_of(store: FactStore, facts: Sequence[Fact]) -> list[FactView]:
    ids = [fact.id for fact in facts]
    anchors, votes = anchors_of(store.db, ids), votes_on(store.db, ids)
    copied = FactView.model_fields.keys() & Fact.__annotations__.keys()
    return [
        FactView(
            **{name: getattr(fact, name) for name in copied},
            confidence=round(fact.confidence, 4),
            untrusted=bool(fact.distrust),
            untrusted_because=fact.distrust,
            anchors=list(map(str, anchors[fact.id])),
            since=to_datetime(fact.since_us),
            until=_moment(fact.until_us),
            expires_at=_moment(fact.expires_us if fact.stands else None),
            supporting=sum(vote.stance == "support" for vote in votes[fact.id]),
            contradicting=sum(vote.stance == "contradict" for vote in votes[fact.id]),
            veto=_veto(store, fact),
        )
        for fact in facts
    ]


def votes_of(store: FactStore, facts: Sequence[Fact]) -> dict[str, list[VoteView]]:
    weigher, weights = store.weigher(), store.weights
    return {
        fact: [
            VoteView(
                run=vote.run,
                repo=vote.repo,
                model=vote.model,
                family=weights.family(vote.model),
                stance=vote.stance,
                reason=vote.reason,
                at=to_datetime(vote.at_us),
                counted=vote.counted,
                untrusted_because=vote.distrust,
                start_weight=weights.start(vote.model),
                record=weigher.record(weights.family(vote.model)),
                weight=weigher.weight(vote),
            )
            for vote in votes
        ]
        for fact, votes in votes_on(store.db, [fact.id for fact in facts]).items()
    }


def changes_of(store: FactStore, fact: Fact) -> list[FactChange]:
    rows = fact_changes(store.db, fact.id)
    return [FactChange(**dict(zip(FactChange.model_fields, row, strict=True))) for row in rows]


def _veto(store: FactStore, fact: Fact) -> Veto | None:
    if fact.pending_us is None or not fact.stands:
        return None
    left = store.promotion.veto_window
    if fact.told_us is not None and not fact.distrust:
        left -= (fact.suspect_us or store.now) - fact.told_us - fact.paused_us
    ends = veto_ends(fact, store.promotion)
    return Veto(
        state="operator_only"
        if fact.distrust
        else "paused"
        if fact.suspect_us
        else "running"
        if ends
        else "untold",
        told_at=_moment(fact.told_us),
        seconds_left=max(0, left // SECOND),
        ends_at=_moment(ends),
    )


def _moment(micros: int | None) -> datetime | None:
    return None if micros is None else to_datetime(micros)
