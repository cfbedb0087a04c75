"""Admitting sent events. Senders that arrive while a write is under way share the next one."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from typing import Generic, TypeVar

from aggregates.admission import admitting, despite_failing_rules
from fleet_memory.derive.admit import IdBloomFilter
from fleet_memory.ingest.native.sent import Event, admit_sent
from harness_policy.store.sql import Database

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_Writing = Callable[[], AbstractContextManager[Database]]

_CROWDED_SECONDS = 0.02


class SharedWrites(Generic[_Item, _Result]):
    """Stores the items of concurrent callers in shared transactions."""

    def __init__(
        self,
        writing: _Writing,
        store: Callable[[Database, Sequence[_Item]], Sequence[_Result]],
        crowded_seconds: float,
    ) -> None:
        """`crowded_seconds` pass from the start of a shared write to that of the next.

        One costs about the same for one event as for ten, so without a pause a steady stream would keep a
        whole core busy. A lone caller never waits.
        """
        self._writing, self._store, self._crowded_seconds = writing, store, crowded_seconds
        self._lock = threading.Lock()
        self._waiting: list[tuple[_Item, Future[_Result]]] = []
        """The first of them asks for the next write, and does the work for all."""
        self._next_turn = 0.0

    def do(self, item: _Item) -> _Result:
        """It returns once the write is durable."""
        answer = Future[_Result]()
        with self._lock:
            leads = not self._waiting
            self._waiting.append((item, answer))
        if leads:
            self._lead()
        return answer.result()

    def _lead(self) -> None:
        group: list[tuple[_Item, Future[_Result]]] = []
        try:
            if (pause := self._next_turn - time.monotonic()) > 0:
                time.sleep(pause)
            results = despite_failing_rules(lambda: self._commit(group))
        except BaseException as error:
            for _, each in group or self._take_waiting():
                each.set_exception(error)
        else:
            for (_, each), result in zip(group, results, strict=True):
                each.set_result(result)

    def _commit(self, group: list[tuple[_Item, Future[_Result]]]) -> Sequence[_Result]:
        """Fill an empty `group` with all who wait when the write comes, and store their items."""
        with self._writing() as db, admitting(db, urgent=True):
            if not group:
                group += self._take_waiting()
            return self._store(db, [item for item, _ in group])

    def _take_waiting(self) -> list[tuple[_Item, Future[_Result]]]:
        with self._lock:
            taken, self._waiting = self._waiting, []
            if len(taken) > 1:
                self._next_turn = time.monotonic() + self._crowded_seconds
        return taken


class Intake:
    """Admits the events of concurrent senders."""

    def __init__(self, writing: _Writing) -> None:
        with writing() as db:
            self.id_filter = IdBloomFilter(db)
            """For any write to use, in its turn."""
        self._writes = SharedWrites[Sequence[Event], int](
            writing, lambda db, batches: admit_sent(db, batches, self.id_filter), _CROWDED_SECONDS
        )

    def admit(self, events: Sequence[Event]) -> int:
        """How many of the events were new. It returns once they and their fires are durable."""
        return self._writes.do(events)
