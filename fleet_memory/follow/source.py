"""One followed path: which of its files wait to be read, and how much of each is history."""

from dataclasses import dataclass

from aggregates.times import DAY, MINUTE, SECOND
from fleet_memory.follow.watch import Watch
from fleet_memory.ingest.backlog import ALL_TIME
from fleet_memory.ingest.discover import Source
from fleet_memory.ingest.tally import MAX_NAMED_PROBLEMS, Problem, Tally

_LATE_START = 30 * SECOND
"""An agent makes its transcript a little after the first thing that it tells of."""


@dataclass(frozen=True)
class Progress:
    """How far a file has been read."""

    stamp: str = ""
    offset: int = 0
    due: int | None = None
    """When to read it again though it has not changed."""


@dataclass(eq=False)
class Waiting:
    source: Source
    history_until: int
    """This holds if it is read from its top."""
    unread: int
    """About how many bytes."""
    active: bool
    """Whether someone may be writing to it."""


class FollowedSource:
    def __init__(self, path: str, since: int, now: int, progress: dict[bytes, Progress]) -> None:
        self.since = min(since, now)
        self.gave: int | None = None
        self.waiting: dict[str, Waiting] = {}
        self.watch = Watch(path)
        self._progress = progress
        self._due: dict[str, int] = {}
        self._faults: dict[Problem, int] = {}
        self._began = self._polled = now
        self._as_found = {each.path: each.stamp for each in self.watch.poll()}
        self.start_over(progress)

    def start_over(self, progress: dict[bytes, Progress]) -> None:
        """Compare every file with the stored cursors."""
        self._progress, self._due = progress, {}
        for path, source in self.watch.files.items():
            done = progress.get(source.key, Progress())
            if done.stamp != source.stamp and source.size:
                self._queue(source, self._polled, active=bool(done.offset))
            elif done.due:
                self._due[path] = done.due

    def poll(self, now: int) -> None:
        if now < self._polled:
            self._set_back(now)
        for source in self.watch.poll():
            self._queue(source, self._absent_until, active=True)
        for path in [path for path, due in self._due.items() if due <= now]:
            del self._due[path]
            if path in self.watch.files:
                self._queue(self.watch.files[path], self._absent_until, active=True)
        self._polled = now

    def history_until(self, source: Source, from_top: bool) -> int:
        if self._as_found.get(source.path) == source.stamp and (from_top or self.since == self._began):
            return ALL_TIME
        if not from_top:
            return self.since
        waiting = self.waiting.get(source.path)
        return waiting.history_until if waiting else self._absent_until

    def settle(self, read: list[Waiting], progress: dict[bytes, Progress], tally: Tally, now: int) -> None:
        """Note a finished reading. A file that changed during it still waits."""
        for each in read:
            path, done = each.source.path, progress.get(each.source.key, Progress())
            self._progress[each.source.key] = done
            if self.waiting.get(path) is each:
                del self.waiting[path]
            if done.stamp == each.source.stamp:
                self._faults = {fault: at for fault, at in self._faults.items() if fault[:2] != (path, 0)}
            if tally.problems and done.stamp != each.source.stamp:
                self._due[path] = now + MINUTE
            elif done.due and done.due > now:
                self._due[path] = done.due
            else:
                self._due.pop(path, None)
        for problem in tally.problems + tally.missed:
            if (source := self.watch.files.get(problem.file)) and source.size:
                self._faults[problem] = now
        self._faults = dict(list(self._faults.items())[-MAX_NAMED_PROBLEMS:])
        if tally.events:
            self.gave = now

    def faults(self, now: int) -> list[str]:
        recent = [
            f"{file}:{line}: {cause}" if line else f"{file}: {cause}"
            for (file, line, cause), at in self._faults.items()
            if now - at < DAY and file in self.watch.files
        ]
        return (self.watch.faults + recent)[:MAX_NAMED_PROBLEMS]

    @property
    def _absent_until(self) -> int:
        return max(self._began, self._polled - _LATE_START)

    def _set_back(self, now: int) -> None:
        """The clock has stepped back. What is written from here on must not pass for history."""
        step, stepped = self._polled - now, now - _LATE_START
        is_first = self.since == self._began
        self._began, self._polled = min(self._began, stepped), now
        self.since = self._began if is_first else min(self.since, self._began - 1)
        self._due = {path: due - step for path, due in self._due.items()}
        for each in self.waiting.values():
            each.history_until = min(each.history_until, stepped)

    def _queue(self, source: Source, history_until: int, *, active: bool) -> None:
        if earlier := self.waiting.get(source.path):
            history_until = earlier.history_until
        offset = self._progress.get(source.key, Progress()).offset
        unread = source.size - offset if offset <= source.size else source.size
        self.waiting[source.path] = Waiting(source, history_until, unread, active)
