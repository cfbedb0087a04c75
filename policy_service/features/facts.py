"""Facts under the operator's terms: opening them, the service's upkeep, and how the operator sees them."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from typing import Literal

from aggregates.admission import admitting
from fleet_memory.facts.anchor import anchors_of
from fleet_memory.facts.anchor_checks import resolve_anchor
from fleet_memory.facts.fact import Fact, Kind, Stance, Status, fact_changes, select_facts
from fleet_memory.facts.observed import ObservedFact, observe
from fleet_memory.facts.promotion import reconsider_all, settle, tell, veto_ends
from fleet_memory.facts.store import FactStore
from fleet_memory.facts.support import (
    MAX_WEIGHTS_BYTES,
    WEIGHTS_PATH,
    VoteTally,
    Weights,
    parse_weights,
    votes_on,
)
from harness_policy.errors import RefusedError
from harness_policy.models import Model
from harness_policy.text import clipped, counted, printable
from harness_policy.times import MINUTE, SECOND, format_duration, to_datetime
from policy_service.runtime.notify import send_digest
from policy_service.runtime.rule_sources import synced_repo
from policy_service.runtime.service import Service
from policy_service.runtime.workspace import Workspace


@dataclass(frozen=True)
class PinnedWeights:
    """The weights of votes, with where they were read from."""

    weights: Weights = field(default_factory=Weights)
    source: str = ""
    fault: str = ""
    """Why no model has a family, so that only the operator promotes."""


@contextmanager
def open_facts(workspace: Workspace) -> Iterator[FactStore]:
    """One transaction, in which what time has brought is settled first."""
    weights, promotion = pinned_weights(workspace).weights, workspace.config.memory.promotion
    with workspace.writing() as db, admitting(db):
        store = FactStore(db, workspace.now(), resolve_anchor, weights, promotion)
        settle(store)
        yield store


def observed_facts(workspace: Workspace, repos: Sequence[str] | None) -> list[ObservedFact]:
    """Of those repos, or of all. Call it outside `open_facts`, so that no writer waits for it."""
    with workspace.reading_checks() as db:
        return observe(db, repos, workspace.config.source_settings)


def pinned_weights(workspace: Workspace) -> PinnedWeights:
    """From the first policy repo that has the file. A project's repo has no say over the fleet's facts."""
    for name in (name for name, repo in workspace.config.policy_repo.items() if not repo.only):
        if file := synced_repo(workspace.home, workspace.config, name).file(WEIGHTS_PATH, MAX_WEIGHTS_BYTES):
            if file.fault:
                return PinnedWeights(source=file.path, fault=f"{file.path}: {file.fault}")
            return _parsed(file.text, file.path)
    return PinnedWeights(fault=f"no synced policy repo has {WEIGHTS_PATH}")


@lru_cache(maxsize=1)
def _parsed(text: str, source: str) -> PinnedWeights:
    try:
        weights = parse_weights(text, source)
    except RefusedError as error:
        return PinnedWeights(source=source, fault=str(error))
    return PinnedWeights(weights, source, "" if weights.families else f"{source}: it lists no [families]")


_log = logging.getLogger(__name__)

DIGEST_PAUSE = 15 * MINUTE
_MOST_IN_A_DIGEST = 5
"""Chat services cut long messages, and a fact that was cut off has not been told."""


class FactUpkeep:
    """The service's periodic work on facts: reconsidering them, and sending the digest."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._next_digest = 0

    def settle(self) -> None:
        """Follow the time, the weights and the thresholds."""
        with open_facts(Workspace.of(self._service)) as store:
            reconsider_all(store)

    def send_digest(self) -> None:
        """Name the pending facts that the operator has not seen. Only a delivery starts their windows."""
        service = self._service
        config, now = service.config, service.clock()
        if now < self._next_digest or not (config.notify.command or config.notify.urls):
            return
        with service.reading() as db:
            untold = select_facts(
                db, "status = 'pending_promotion' AND told_us IS NULL ORDER BY pending_us, id"
            )
        if not (named := untold[:_MOST_IN_A_DIGEST]):
            return
        self._next_digest = now + DIGEST_PAUSE
        window = format_duration(config.memory.promotion.veto_window)
        message = f"{counted(len(named), 'fact')} may reach the whole fleet in {window} unless retracted: "
        failures = send_digest(config, message + "; ".join(map(_named, named)), now)
        if None in failures.values():
            with open_facts(Workspace.of(service)) as store:
                tell(store, [fact.id for fact in named])
        for destination, why in failures.items():
            if why:
                _log.warning("digest not delivered", extra={"cause": f"{destination} {why}"})


def _named(fact: Fact) -> str:
    said = f"{clipped(printable(fact.subject), 80)} {fact.predicate}: {clipped(printable(fact.value), 160)}"
    return f"{fact.id}{' (untrusted, so only if you promote it)' if fact.distrust else ''} {said}"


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
