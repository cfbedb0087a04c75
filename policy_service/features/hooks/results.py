"""Waiting for a result that its agent stores a moment late, so that the windows of the next call hold it."""

import time
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from pathlib import Path
from threading import Lock

from fleet_memory.agents.limits import remember
from fleet_memory.agents.observation import Observation
from fleet_memory.derive.lookups import has_result
from fleet_memory.derive.scripts import is_part
from fleet_memory.ingest.transcripts.latest import Latest, stamps_of
from harness_policy.store.database import UnusableStoreError
from policy_service.runtime.service import Service

RESULT_SECONDS = 0.4
_LOOK_SECONDS = 0.01
_MOST_THREADS = 1024
_IN_TURN = ("edit", "exec", "verify")
"""Agents run such calls one after another. Reads, searches and subagents may still be under way."""


class LateResults:
    """Knows the last call that each thread of an agent was let run. It waits for each at most once."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._last: dict[Hashable, Observation] = {}
        self._silent: dict[Hashable, list[str]] = {}

    def expect(self, thread: Hashable, attempt: Observation) -> None:
        """A script's part has no result of its own."""
        if attempt.action in _IN_TURN and not is_part(attempt):
            with self._lock:
                remember(self._last, thread, attempt, _MOST_THREADS)

    def is_missing(self, service: Service, thread: Hashable, latest: Latest) -> bool:
        """Whether neither `latest` nor the store has the result of the thread's last call."""
        earlier = self._last.get(thread)
        return earlier is not None and not _is_answered(service, earlier, latest)

    def wait(
        self, service: Service, thread: Hashable, transcripts: Sequence[Path], read: Callable[[], Latest]
    ) -> None:
        """Until `read` finds that result in the transcripts, or the time is up."""
        deadline, seen = time.monotonic() + RESULT_SECONDS, None
        # Files that have not changed since a wait in vain are not being written.
        while (stamps := stamps_of(transcripts)) and stamps != self._silent.get(thread):
            if stamps != seen and not self.is_missing(service, thread, read()):
                break
            if time.monotonic() >= deadline:
                with self._lock:
                    remember(self._silent, thread, stamps, _MOST_THREADS)
                break
            seen = stamps
            time.sleep(_LOOK_SECONDS)
        with self._lock:
            self._last.pop(thread, None)


def _is_answered(service: Service, attempt: Observation, latest: Latest) -> bool:
    """Calls may share an id, so only a result since the start counts. A long file has a wait of its own."""
    call = attempt.id.removeprefix("attempt:")
    unstored = (seen for each in latest.readings for seen in each.read_batch.observations)
    if latest.long or any(seen.id == call and seen.at_us >= attempt.at_us for seen in unstored):
        return True
    with suppress(UnusableStoreError), service.reading() as db:
        return has_result(db, call, attempt.at_us)
    return True
