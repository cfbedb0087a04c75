"""What the service does for facts by itself."""

import logging

from aggregates.text import clipped, counted, printable
from aggregates.times import MINUTE, format_duration
from fleet_memory.facts.fact import Fact, select_facts
from fleet_memory.facts.promotion import reconsider_all, tell
from policy_service.facts.opening import open_book
from policy_service.live.notify import send_digest
from policy_service.live.service import Service

_log = logging.getLogger(__name__)

DIGEST_PAUSE = 15 * MINUTE
_MOST_IN_A_DIGEST = 5
"""Chat services cut long messages, and a fact that was cut off has not been told."""


class FactUpkeep:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._next_digest = 0

    def settle(self) -> None:
        """Follow the time, the weights and the thresholds."""
        with open_book(self._service.workspace()) as book:
            reconsider_all(book)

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
            with open_book(service.workspace()) as book:
                tell(book, [fact.id for fact in named])
        for destination, why in failures.items():
            if why:
                _log.warning("digest not delivered", extra={"cause": f"{destination} {why}"})


def _named(fact: Fact) -> str:
    said = f"{clipped(printable(fact.subject), 80)} {fact.predicate}: {clipped(printable(fact.value), 160)}"
    return f"{fact.id}{' (untrusted, so only if you promote it)' if fact.distrust else ''} {said}"
