"""Following a path: which files have changed, how much of each is history, and what the store keeps."""

import os
import time
from dataclasses import dataclass

from fleet_memory.ingest.discover import ALL_TIME, Mark, Source, file_mark, find_sources
from fleet_memory.ingest.opening import load_cursors
from fleet_memory.ingest.tally import MAX_NAMED_PROBLEMS, IngestTally, Problem
from harness_policy.errors import RefusedError
from harness_policy.store.sql import Database, run
from harness_policy.times import DAY, MINUTE, SECOND

_LISTING_SECONDS = 60
"""Some file systems do not touch a folder when it gains a file."""
_COARSEST_TIME_NS = 50_000_000

_LATE_START = 30 * SECOND
"""An agent makes its transcript a little after the first thing that it tells of."""


class Watch:
    """Polls a file or folder for changes."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.files: dict[str, Source] = {}
        self.faults: list[str] = []
        """What could not be listed."""
        self._marks: dict[str, Mark | None] = {}
        self._folders: dict[str, Mark | None] = {}
        self._list_at = 0.0

    def poll(self) -> list[Source]:
        """The files that are new, or have changed since the last call."""
        if time.monotonic() >= self._list_at or any(
            file_mark(folder) != mark for folder, mark in self._folders.items()
        ):
            return self._list()
        changed = []
        for path, mark in self._marks.items():
            if (latest := self.files[path].latest_mark()) != mark and latest:
                self._marks[path] = latest
                self.files[path] = self.files[path].restamped(*latest)
                changed.append(self.files[path])
        return changed

    def _list(self) -> list[Source]:
        self._folders, self.faults = {}, []
        self._list_at = time.monotonic() + _LISTING_SECONDS
        paths = [self.path]
        if not os.path.isdir(self.path):  # noqa: PTH112 - Path's raises where it may not look
            self._enter(os.path.dirname(self.path))  # noqa: PTH120
            # A file's last lines may not have been read when it is rotated.
            paths += [rotated] if file_mark(rotated := f"{self.path}.1") else []
        found: list[Source] = []
        for path in paths:
            try:
                found += find_sources([path], self._note_fault, self._enter)
            except RefusedError as error:
                self.faults.append(str(error))
                self._folders[path] = file_mark(path)
        self.faults += [f"{each.path} is neither a file nor a folder" for each in found if not each.key]
        before = self.files
        self.files = {each.path: each for each in found if each.key and each.claims_json_lines}
        self._marks = {path: each.mark for path, each in self.files.items()}
        return [each for path, each in self.files.items() if before.get(path) != each]

    def _enter(self, folder: str) -> None:
        self._folders[folder] = mark = file_mark(folder)
        if mark and abs(time.time_ns() - mark[2]) < _COARSEST_TIME_NS:
            self._list_at = 0  # A file made in this same instant would leave the folder's time as it is.

    def _note_fault(self, error: OSError) -> None:
        self.faults.append(f"cannot read {error.filename}: {error.strerror}")


@dataclass(frozen=True)
class Progress:
    """How far a file has been read."""

    stamp: str = ""
    offset: int = 0
    due: int | None = None
    """When to read it again though it has not changed."""


@dataclass(eq=False)
class Waiting:
    """A changed file that waits to be read."""

    source: Source
    history_until: int
    """This holds if it is read from its top."""
    unread: int
    """About how many bytes."""
    active: bool
    """Whether someone may be writing to it."""


class FollowedSource:
    """A followed path: which of its files wait to be read, and which could not be."""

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

    def settle(
        self, read: list[Waiting], progress: dict[bytes, Progress], tally: IngestTally, now: int
    ) -> None:
        """Note a finished reading. A file that changed during it still waits."""
        for each in read:
            path, done = each.source.path, progress.get(each.source.key, Progress())
            self._progress[each.source.key] = done
            if self.waiting.get(path) is each:
                del self.waiting[path]
            if done.stamp == each.source.stamp or (each.source.database and not tally.problems):
                self._faults = {fault: at for fault, at in self._faults.items() if fault[:2] != (path, 0)}
            if tally.problems and done.stamp != each.source.stamp:
                self._due[path] = now + MINUTE
            elif done.due and (done.due > now or (each.source.database and not done.stamp)):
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
        unread = max(source.size - offset, 0) if offset <= source.size or source.database else source.size
        self.waiting[source.path] = Waiting(source, history_until, unread, active)


@dataclass(frozen=True)
class SourceActivity:
    """What the store keeps about a followed path."""

    path: str
    since: int | None = None
    """When the service began to follow it. None if it has not."""
    gave: int | None = None
    """When it last gave an event, to within a minute."""
    files: int = 0
    faults: tuple[str, ...] = ()
    """What cannot be listed, and the latest files and lines that could not be read in the last day."""


def load_activity(db: Database) -> dict[str, SourceActivity]:
    return {
        os.fsdecode(path): SourceActivity(os.fsdecode(path), since, gave, files, tuple(faults))
        for path, since, gave, files, faults in db.execute("FROM followed_sources").fetchall()
    }


def save_activity(db: Database, sources: list[SourceActivity]) -> None:
    """Call it inside `admitting`. A path that is left out is forgotten."""
    db.execute("DELETE FROM followed_sources")
    for each in sources:
        faults = [fault.encode(errors="replace").decode() for fault in each.faults]
        row = [os.fsencode(each.path), each.since, each.gave, each.files, faults]
        db.execute("INSERT INTO followed_sources VALUES (?, ?, ?, ?, ?)", row)


def all_progress(db: Database) -> dict[bytes, Progress]:
    rows = run(db, 'SELECT file, stamp, "offset", deadline_us FROM transcript_cursors WHERE NOT outdated')
    return {key: Progress(*rest) for key, *rest in rows.fetchall()}


def progress_of(db: Database, keys: list[bytes]) -> dict[bytes, Progress]:
    return {
        key: Progress(cursor.stamp, cursor.position.offset, cursor.deadline)
        for key, cursor in load_cursors(db, keys).items()
    }
