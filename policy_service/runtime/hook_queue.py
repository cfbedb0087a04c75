"""What hooks report, on its way into the store. Reports that wait together share one urgent write."""

import logging
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from weakref import WeakKeyDictionary, ref

from msgspec.structs import replace

from aggregates.admission import admitting, despite_failing_rules
from fleet_memory.derive.hooked import admit_attempt
from fleet_memory.derive.ties import tie_session
from fleet_memory.derive.update import attribute_stale
from fleet_memory.ingest.editions import apply_source_settings
from fleet_memory.ingest.tally import IngestTally
from fleet_memory.ingest.transcripts.batch import TranscriptBatch
from fleet_memory.ingest.transcripts.latest import LatestReader
from harness_policy.errors import RefusedError
from harness_policy.store.database import UnusableStoreError
from harness_policy.store.sql import Database
from harness_policy.times import MINUTE, NEVER
from policy_engine.live.fire_log import LiveFire, answer_late, was_asked
from policy_service.runtime.followers import catch_up, history_until
from policy_service.runtime.hook_report import Report, unlogged_reports
from policy_service.runtime.service import Service

_log = logging.getLogger(__name__)

MAX_QUEUED = 10_000
"""While the store cannot be written, further reports are answered, and left to their transcripts."""

_MOST_AT_ONCE = 100
_LINGER_SECONDS = 0.1
"""How long a report that nobody waits for may wait for others."""
_LONG_WRITE_SECONDS = 0.04
_RETRY_SECONDS = 1.0
_FLUSH_SECONDS = 2.0


class HookQueue:
    """Stores reports in order. Outside `working`, each is stored before `submit` returns."""

    def __init__(self, service: Service) -> None:
        self._served = ref(service)
        self._lock, self._storing = threading.Condition(), threading.Lock()
        self._queued: list[Report] = []
        self._last_stored = deque[str](maxlen=2 * _MOST_AT_ONCE)
        """The ids of the latest starts. The id filter learns of a write only in a later one."""
        self._is_awaited = self._is_working = self._is_stopping = False
        self._long: dict[Path, set[str]] = {}
        """Transcripts that are being read in the background, with their sessions, whose reports wait."""
        self._reader: tuple[object, int, LatestReader] | None = None
        self._tuned: object = None
        self._is_writing_quickly = False

    @property
    def _service(self) -> Service:
        service = self._served()
        assert service
        return service

    @property
    def reader(self) -> LatestReader:
        """It lasts a minute, since checkouts and remotes change."""
        settings, now = self._service.config.source_settings, self._service.clock()
        if not self._reader or self._reader[0] != settings or not 0 <= now - self._reader[1] < MINUTE:
            self._reader = settings, now, LatestReader(settings)
        return self._reader[2]

    def submit(self, report: Report) -> None:
        with self._lock:
            own = [
                each.attempt.at_us for each in self._queued if each.attempt and each.session == report.session
            ]
            if report.attempt and own:  # A session's starts are journalled by their times.
                report.attempt = replace(report.attempt, at_us=max(report.attempt.at_us, own[-1] + 1))
            if len(self._queued) >= MAX_QUEUED:
                report.settle(RefusedError(f"{MAX_QUEUED} calls wait to be stored"))
                return
            report.folder = self._service.home.state_folder
            self._queued.append(report)
            self._is_awaited |= report.told is None
            self._lock.notify()
        if not self._is_working:
            self._drain()

    def recover(self) -> None:
        """Store the calls that an earlier service answered and did not log. Do so before any is followed."""
        with self._service.reading() as db:
            for report in unlogged_reports(self._service.home.state_folder):
                if was_asked(db, report.event_id, report.session):
                    report.forget()
                else:
                    self._queued.append(report)
        self._drain()

    def unstored(self) -> list[Report]:
        """In order. The first may have been stored a moment ago."""
        with self._lock:
            return list(self._queued)

    def may_know(self, event_id: str) -> bool:
        """False only if no start has had the id, but perhaps in a transcript's last lines."""
        with self._lock:
            is_recent = event_id in self._last_stored or any(
                each.attempt and each.attempt.id == event_id for each in self._queued
            )
        return is_recent or event_id in self._service.intake.id_filter

    def is_held_up(self, report: Report) -> bool:
        """Whether its write waits for a long transcript or a long transaction, or is likely to."""
        with self._lock:
            if any(report.session in sessions for sessions in self._long.values()):
                return True
        writer = self._service.writer
        is_long = not self._is_writing_quickly and writer.busy_seconds() > _LONG_WRITE_SECONDS
        return is_long or writer.expects_bulk()

    def flush(self) -> None:
        """Wait a little until all reports are stored, but for those with long transcripts."""
        with self._lock:
            ready = self._ready()
            self._is_awaited |= bool(ready)
            self._lock.notify()
        if ready:
            ready[-1].settled.wait(_FLUSH_SECONDS)

    @contextmanager
    def working(self) -> Iterator[None]:
        """During the block, a thread stores the reports. What is left is stored at its end."""
        thread = threading.Thread(target=self._work, name="hooks", daemon=True)
        self._is_working, self._is_stopping, self._service.flush_hooks = True, False, self.flush
        thread.start()
        try:
            yield
        finally:
            with self._lock:
                self._is_stopping = True
                self._lock.notify()
            thread.join(2 * _FLUSH_SECONDS)
            self._is_working = False

    def _work(self) -> None:
        while True:
            with self._lock:
                self._lock.wait_for(lambda: self._ready() or self._is_stopping)
                pause = _RETRY_SECONDS if any(each.fault for each in self._queued[:1]) else _LINGER_SECONDS
                self._lock.wait_for(lambda: self._is_awaited or self._is_stopping, pause)
                self._is_awaited, is_last = False, self._is_stopping
            self._drain()
            if is_last:
                return

    def _ready(self) -> list[Report]:
        waiting = () if self._is_stopping else set[str]().union(*self._long.values())
        return [each for each in self._queued if each.session not in waiting]

    def _drain(self) -> None:
        """Store those that are ready now."""
        with self._storing:
            with self._lock:
                left = len(self._ready())
            try:
                while left > 0:
                    left -= self._store_next(_MOST_AT_ONCE) or left
            except UnusableStoreError as error:
                if not any(each.fault for each in self.unstored()):
                    _log.error("hooked calls wait for the store", extra={"cause": str(error)})
                for report in self.unstored():
                    report.settle(error)
        if not self._is_working and self._long:
            for path in list(self._long):
                self._read_long(path)
            self._drain()

    def _store_next(self, most: int) -> int:
        """Gives how many it took. One report that cannot be stored must not take the others with it."""
        group: list[Report] = []
        fault = None
        try:
            self._tune()
            despite_failing_rules(partial(self._commit, group, most))
        except UnusableStoreError:
            raise
        except Exception as error:
            if len(group) > 1:
                return sum(self._store_next(1) for _ in group)
            _log.exception("a hooked call was not journalled")
            group, fault = group or self._ready()[:1], error
        with self._lock:
            self._queued = [each for each in self._queued if each not in group]
            self._last_stored.extend(each.attempt.id for each in group if each.attempt)
        for report in group:
            report.forget()
            report.settle(fault)
        return len(group)

    def _tune(self) -> None:
        if (settings := self._service.config.source_settings) != self._tuned:
            with self._service.writing() as db:
                apply_source_settings(db, settings, IngestTally())
            self._tuned = settings

    def _commit(self, group: list[Report], most: int) -> None:
        """Fill `group` with those that are ready when the write's turn comes, and store them."""
        service, asked = self._service, dict[str, Report]()
        try:
            with service.writing_often() as db, admitting(db, urgent=True):
                with self._lock:
                    group[:] = self._ready()[:most]
                self._is_writing_quickly = True
                answers = self._admit(db, group, asked)
        finally:
            self._is_writing_quickly = False
            for event_id in asked:
                service.writer.questions.pop(event_id, None)
        for event_id, report in asked.items():
            report.fires = [fire for fire in answers[event_id] if fire.action.is_said]
            if unlogged := sorted(report.said - {fire.rule for fire in report.fires}):
                _log.warning("an answer has no fire", extra={"rules": unlogged, "event": event_id})

    def _admit(
        self, db: Database, group: list[Report], asked: dict[str, Report]
    ) -> dict[str, list[LiveFire]]:
        """Gives the fires of each start, and fills `asked`, both by event id."""
        service, writer = self._service, self._service.writer
        batch = self._read(db, group)
        for report in group:
            if report.tie:
                tie_session(db, report.session, *report.tie, service.clock())
        starts = {report: report.attempt for report in group if report.attempt}
        increment = batch.begin([*starts.values()])
        self._is_writing_quickly = len(increment.named) == len(starts) and not increment.left
        answers = {event_id: list[LiveFire]() for event_id in {*increment.named.values()} - increment.judged}
        for number, (report, attempt) in enumerate(starts.items()):
            event_id = increment.named.get(number) or admit_attempt(db, attempt)
            report.name(event_id)
            asked[event_id], question = report, report.question()
            if event_id in answers:
                question = question._replace(hear=partial(self._pass_on, report))
            writer.questions[event_id] = question
        increment.append(db)
        fires = writer.uncommitted_fires()
        for event_id, own in answers.items():
            own += (fire for fire in fires if fire.event_id == event_id)
            self._pass_on(asked[event_id], own)
        batch.end(increment)
        if not self._is_writing_quickly or any(each.told is None and not each.attempt for each in group):
            attribute_stale(db, service.settled_until)
        late = asked.keys() - answers.keys()  # The rules may have seen these in their transcripts.
        running, now = writer.running, writer.now
        return answers | {each: answer_late(db, each, asked[each].question(), running, now) for each in late}

    def _pass_on(self, report: Report, fires: list[LiveFire]) -> None:
        """A hold is answered for only once it is durable."""
        if not any(fire.action.holds for fire in self._service.writer.uncommitted_fires()):
            report.give_verdict(fires)

    def _read(self, db: Database, group: list[Report]) -> TranscriptBatch:
        """Reports whose transcripts are long leave `group`, and wait while those are read."""
        service, reader = self._service, self.reader
        now, sessions = service.clock(), dict[Path, set[str]]()  # Sessions may share a database.
        for report in group:
            for path in report.transcripts:
                sessions.setdefault(path, set()).add(report.session)
        latest = reader.read(db, reader.changed(sessions), now)
        for path in () if self._is_stopping else latest.long:
            with self._lock:
                is_new = path not in self._long
                self._long.setdefault(path, set()).update(sessions[path])
                group[:] = [each for each in group if each.session not in sessions[path]]
            if is_new and self._is_working:
                threading.Thread(target=self._read_long, args=[path], name="transcript", daemon=True).start()
        aliases = service.config.source_settings.repo_aliases
        batch = TranscriptBatch(db, IngestTally(), now, aliases, service.intake.id_filter)
        # History would come before a start in its windows, so nothing that followed one may pass for that.
        first = {each.session: each.attempt.at_us for each in reversed(group) if each.attempt}
        for reading in latest.readings:
            until = history_until(service, reading.source, reading.from_top)
            start = min(first.get(session, NEVER) for session in sessions[Path(reading.source.path)])
            batch.add(reading, min(until, start - 1))
        return batch

    def _read_long(self, path: Path) -> None:
        try:
            despite_failing_rules(partial(catch_up, self._service, path))
        except Exception as error:
            cause = type(error).__name__
            _log.warning("a hook's transcript cannot be read", extra={"file": str(path), "cause": cause})
        with self._lock:
            del self._long[path]
            for report in self._queued:  # However that went, they wait for it only once.
                report.transcripts = [each for each in report.transcripts if each != path]
            self._is_awaited = True
            self._lock.notify()


_queues: WeakKeyDictionary[Service, HookQueue] = WeakKeyDictionary()
_making = threading.Lock()


def hook_queue(service: Service) -> HookQueue:
    with _making:
        if service not in _queues:
            _queues[service] = HookQueue(service)
        return _queues[service]
