"""Admitting sent events. Senders that arrive while a write is under way share the next one."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager

from aggregates.admission import admitting, despite_failing_rules
from fleet_memory.derive.admit import IdBloomFilter
from fleet_memory.ingest.native.sent import Event, admit_sent
from harness_policy.store.sql import Database

_Sent = tuple[Sequence[Event], Future[int]]

_CROWDED_SECONDS = 0.05
"""From the start of a shared write to that of the next. One costs about the same for one event as for ten,
so without a pause a steady stream would keep a whole core busy. A lone sender never waits."""


class Intake:
    """Admits the events of concurrent senders in shared transactions."""

    def __init__(self, writing: Callable[[], AbstractContextManager[Database]]) -> None:
        self._writing = writing
        with writing() as db:
            self.id_filter = IdBloomFilter(db)
            """For any write to use, in its turn."""
        self._lock = threading.Lock()
        self._waiting: list[_Sent] = []
        """The first of them asks for the next write, and does the work for all."""
        self._next_turn = 0.0

    def admit(self, events: Sequence[Event]) -> int:
        """How many of the events were new. It returns once they and their fires are durable."""
        answer = Future[int]()
        with self._lock:
            leads = not self._waiting
            self._waiting.append((events, answer))
        if leads:
            self._lead()
        return answer.result()

    def _lead(self) -> None:
        group: list[_Sent] = []
        try:
            time.sleep(max(self._next_turn - time.monotonic(), 0))
            counts = despite_failing_rules(lambda: self._commit(group))
        except BaseException as error:
            for _, each in group or self._take_waiting():
                each.set_exception(error)
        else:
            for (_, each), count in zip(group, counts, strict=True):
                each.set_result(count)

    def _commit(self, group: list[_Sent]) -> list[int]:
        """Fill an empty `group` with all who wait when the write comes, and admit their events."""
        with self._writing() as db, admitting(db, urgent=True):
            if not group:
                group += self._take_waiting()
            return admit_sent(db, [events for events, _ in group], self.id_filter)

    def _take_waiting(self) -> list[_Sent]:
        with self._lock:
            taken, self._waiting = self._waiting, []
            if len(taken) > 1:
                self._next_turn = time.monotonic() + _CROWDED_SECONDS
        return taken
