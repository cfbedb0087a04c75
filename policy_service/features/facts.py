"""Facts under the operator's terms: opening them, and the service's upkeep."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache

from aggregates.admission import admitting
from fleet_memory.facts.anchor_checks import resolve_anchor
from fleet_memory.facts.fact import Fact, select_facts
from fleet_memory.facts.observed import ObservedFact, observe
from fleet_memory.facts.promotion import reconsider_all, settle, tell
from fleet_memory.facts.store import FactStore
from fleet_memory.facts.support import (
    MAX_WEIGHTS_BYTES,
    WEIGHTS_PATH,
    Weights,
    parse_weights,
)
from harness_policy.errors import RefusedError
from harness_policy.text import clipped, counted, printable
from harness_policy.times import MINUTE, format_duration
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
