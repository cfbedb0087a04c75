"""Waiting for a result that its agent stores a moment late, so that the windows of the next call hold it."""

import time
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from pathlib import Path
from threading import Lock

from fleet_memory.agents.base import remember
from fleet_memory.agents.observation import Observation
from fleet_memory.derive.lookups import has_result
from fleet_memory.derive.scripts import is_part
from fleet_memory.ingest.transcripts.latest import stamps_of
from harness_policy.store.database import UnusableStoreError
from policy_service.runtime.hook_queue import hook_queue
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

    def wait(
        self, service: Service, thread: Hashable, transcripts: Sequence[Path], matters: Callable[[], bool]
    ) -> bool:
        """Until the transcripts have the result of the thread's last call. Gives whether it looked."""
        if thread not in self._last or not transcripts or not matters():
            return False
        with self._lock:
            earlier = self._last.pop(thread, None)
        deadline, seen = time.monotonic() + RESULT_SECONDS, self._silent.get(thread)
        with suppress(UnusableStoreError):
            # Files that have not changed since a wait in vain are not being written.
            while earlier and (stamps := stamps_of(transcripts)) != self._silent.get(thread):
                if stamps != seen and _is_answered(service, earlier, transcripts):
                    break
                if time.monotonic() >= deadline:
                    with self._lock:
                        remember(self._silent, thread, stamps, _MOST_THREADS)
                    break
                seen = stamps
                time.sleep(_LOOK_SECONDS)
        return True


def _is_answered(service: Service, attempt: Observation, transcripts: Sequence[Path]) -> bool:
    """Calls may share an id, so only a result since the start counts. A long file has a wait of its own."""
    call = attempt.id.removeprefix("attempt:")
    with service.reading() as db:
        latest = hook_queue(service).reader.read(db, transcripts, service.clock())
        unstored = (seen for each in latest.readings for seen in each.read_batch.observations)
        return (
            bool(latest.long)
            or any(seen.id == call and seen.at_us >= attempt.at_us for seen in unstored)
            or has_result(db, call, attempt.at_us)
        )
