"""Following `[sources] follow`. One job reads what agents append, and another the long stretches."""

import logging
import os
import threading
from dataclasses import replace
from functools import partial
from pathlib import Path
from weakref import WeakKeyDictionary, proxy

from aggregates.admission import admitting
from fleet_memory.agents.table import AGENTS
from fleet_memory.ingest.discover import ALL_TIME, HistoryUntil, Source, find_sources
from fleet_memory.ingest.editions import apply_source_settings
from fleet_memory.ingest.follow import (
    FollowedSource,
    Progress,
    SourceActivity,
    Waiting,
    all_progress,
    load_activity,
    progress_of,
    save_activity,
)
from fleet_memory.ingest.importer import Importer
from fleet_memory.ingest.lines import UnreadableError
from fleet_memory.ingest.opening import open_source
from fleet_memory.ingest.tally import IngestTally
from fleet_memory.ingest.transcripts.latest import SHORT_BYTES
from harness_policy.errors import RefusedError
from harness_policy.times import MINUTE
from policy_service.runtime.service import Service
from policy_service.runtime.workspace import Workspace

_log = logging.getLogger(__name__)

_STEP_BYTES = 8 * 2**20
_STEP_FILES = 200
"""What one step reads is derived in one write transaction, so these bound how long live events wait."""


class Followers:
    """Reads what agents append to the followed files.

    What the followed files hold when this is made is history. Any thread may call its methods.
    """

    def __init__(self, service: Service) -> None:
        self.more_recent, self.more_backlog = threading.Event(), threading.Event()
        """Set when a step has left work for the next."""
        self._service: Service = proxy(service)
        self._lock = threading.Lock()
        self._sources: dict[str, FollowedSource] = {}
        self._in_hand: set[bytes] = set()
        self._tuned: object = None
        with service.reading() as db:
            self._saved = load_activity(db)
        self._adopt_paths()
        _followers[service] = self

    def read_recent(self) -> None:
        """Look for changes, and read those that are short."""
        self._tune()
        with self._lock:
            self._adopt_paths()
            now = self._service.clock()
            for followed in self._sources.values():
                followed.poll(now)
        self._save_activity()
        self._read(short=True)

    def read_backlog(self) -> None:
        """Read some of the history, or of what has grown by much."""
        if self._tuned:
            self._read(short=False)

    def history_until(self, source: Source, from_top: bool) -> int | None:
        """None for a file that is not followed."""
        real = Path(os.fsdecode(source.key))
        with self._lock:
            for path, followed in self._sources.items():
                if (root := os.path.realpath(path)) in map(str, (real, *real.parents)):
                    listed = replace(source, path=path + str(real).removeprefix(root))
                    return followed.history_until(listed, from_top)
        return None

    def _adopt_paths(self) -> None:
        paths = [str(path) for path in self._service.config.sources.follow]
        for path in paths:
            if path not in self._sources:
                now, saved = self._service.clock(), self._saved.get(path, SourceActivity(path))
                with self._service.reading() as db:
                    self._sources[path] = FollowedSource(path, saved.since or now, now, all_progress(db))
                self._sources[path].gave = saved.gave
        self._sources = {path: self._sources[path] for path in paths}

    def _tune(self) -> None:
        settings = self._service.config.source_settings
        if settings == self._tuned or not self._service.config.sources.follow:
            return
        with self._service.writing() as db:
            apply_source_settings(db, settings, IngestTally())
            with self._lock:
                progress = all_progress(db)
                for followed in self._sources.values():
                    followed.start_over(progress)
        self._tuned = settings

    def _save_activity(self) -> None:
        with self._lock:
            now = self._service.clock()
            latest = {
                path: SourceActivity(
                    path, each.since, each.gave, len(each.watch.files), tuple(each.faults(now))
                )
                for path, each in self._sources.items()
            }
        if list(map(_to_the_minute, latest.values())) != list(map(_to_the_minute, self._saved.values())):
            with self._service.writing() as db, admitting(db):
                save_activity(db, list(latest.values()))
            self._saved = latest

    def _read(self, *, short: bool) -> None:
        with self._lock:
            taken = self._take(short=short)
        try:
            if taken:
                self._service.flush_hooks()  # A call's start comes before its result.
            for followed, files in taken.items():
                sources = [each.source for each in files]
                tally = _import(self._service, sources, followed.history_until)
                with self._service.reading() as db:
                    progress = progress_of(db, [source.key for source in sources])
                with self._lock:
                    followed.settle(files, progress, tally, self._service.clock())
        finally:
            with self._lock:
                self._in_hand -= {each.source.key for files in taken.values() for each in files}
        if taken:
            self._service.tick_and_derive()

    def _take(self, *, short: bool) -> dict[FollowedSource, list[Waiting]]:
        offered = [
            (followed, each)
            for followed in self._sources.values()
            for each in followed.waiting.values()
            if (each.active and each.unread <= SHORT_BYTES) == short
        ]
        offered.sort(key=lambda pair: (not pair[1].active, pair[1].unread if pair[1].active else 0))
        taken: dict[FollowedSource, list[Waiting]] = {}
        size = count = 0
        for followed, each in offered:
            if size >= _STEP_BYTES or count >= _STEP_FILES:
                break
            if each.source.key not in self._in_hand:
                self._in_hand.add(each.source.key)
                taken.setdefault(followed, []).append(each)
                size, count = size + each.unread, count + 1
        else:
            return taken
        (self.more_recent if short else self.more_backlog).set()
        return taken


_followers: WeakKeyDictionary[Service, Followers] = WeakKeyDictionary()


def catch_up(service: Service, path: Path) -> None:
    """Read what is new in an agent's transcript, followed or not. The rules have seen it on return."""
    if not path.is_file():
        raise RefusedError(f"{path} is no file")
    (source,) = find_sources([str(path)], lambda _: None)
    with service.writing() as db:
        apply_source_settings(db, service.config.source_settings, IngestTally())
        done = progress_of(db, [source.key]).get(source.key, Progress())
    if done.stamp != source.stamp and (done.offset or _is_transcript(source)):
        _import(service, [source], partial(history_until, service))
    service.tick_and_derive()


def history_until(service: Service, source: Source, from_top: bool) -> int:
    """Up to what time the events of an agent's transcript are history, whether it is followed or not."""
    followers = _followers.get(service)
    until = followers.history_until(source, from_top) if followers else None
    return until or (ALL_TIME if from_top else 0)


def source_activity(workspace: Workspace) -> list[SourceActivity]:
    """For each path of `[sources] follow`, what the service last noted. It need not be running."""
    with workspace.reading() as db:
        saved = load_activity(db)
    return [saved.get(str(path), SourceActivity(str(path))) for path in workspace.config.sources.follow]


def _import(service: Service, sources: list[Source], until: HistoryUntil) -> IngestTally:
    tally, settings = IngestTally(), service.config.source_settings
    with service.writing() as db:
        Importer(db, settings, service.clock(), tally, lambda _: None, until, service.intake.id_filter).read(
            sources
        )
    for file, line, _ in tally.problems:  # The cause may quote an agent.
        _log.warning("a source has a fault", extra={"file": file, "line": line})
    return tally


def _is_transcript(source: Source) -> bool:
    try:
        with open_source(source, None) as opened:
            return opened.start is not None and opened.start.adapter in AGENTS
    except UnreadableError as error:
        raise RefusedError(f"{source.path} {error}") from error


def _to_the_minute(activity: SourceActivity) -> SourceActivity:
    return replace(activity, gave=activity.gave and activity.gave // MINUTE)
