"""Who writes next."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

PATIENCE_SECONDS = 0.5


@dataclass(eq=False)
class _Ticket:
    may_be_passed_until: float


class TurnQueue:
    """A fair lock, except that an urgent caller passes the others, unless they have waited for long."""

    def __init__(self, seconds: Callable[[], float] = time.monotonic) -> None:
        self._seconds, self._changed = seconds, threading.Condition()
        self._line: list[_Ticket] = []
        """The first holds the lock."""

    def __len__(self) -> int:
        return len(self._line)

    @contextmanager
    def wait(self, urgent: bool = False) -> Iterator[None]:
        now = self._seconds()
        ticket = _Ticket(now if urgent else now + PATIENCE_SECONDS)
        try:
            with self._changed:
                place = len(self._line)
                while urgent and place > 1 and now < self._line[place - 1].may_be_passed_until:
                    place -= 1
                self._line.insert(place, ticket)
                self._changed.wait_for(lambda: self._line[0] is ticket)
            yield
        finally:
            with self._changed:
                self._line.remove(ticket)
                self._changed.notify_all()
