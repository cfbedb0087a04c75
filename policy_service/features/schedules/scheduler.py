"""Firing the jobs that are due."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from threading import Thread

import msgspec

from harness_policy.files import replace_file
from harness_policy.times import HOUR
from policy_service.config.crontab import Crontab
from policy_service.config.home import Home
from policy_service.features.schedules.firing import Turn
from policy_service.features.schedules.jobs import ScheduledJob
from policy_service.features.schedules.records import FAILURES, Record, schedules_folder

_log = logging.getLogger(__name__)

_MARKS = "marks.json"
_CORRECTION = 3 * HOUR
"""A clock that goes back by less repeats no firing. One that goes back by more was wrong before."""


class Mark(msgspec.Struct, frozen=True):
    """Every firing of `schedule` up to this time has been started, or was before the schedule was set."""

    schedule: str
    through_us: int


class Scheduler:
    def __init__(self, home: Home, clock: Callable[[], int], jobs: Callable[[], list[ScheduledJob]]) -> None:
        """`jobs` is asked at each step, so the schedules follow a reload."""
        self._home, self._clock, self._jobs = home, clock, jobs
        self._marks = read_marks(home)

    def step(self) -> list[Thread]:
        """Start what is due, and give those threads. A job that still runs stays due, for one firing."""
        now, jobs = self._clock(), self._jobs()
        self._keep(
            {job.name: mark_of(self._marks, job.name, job.schedule, now) for job in jobs if job.schedule}
        )
        threads = []
        for job in jobs:
            record = Record(self._home, job.name)
            is_due = job.name in self._marks and next_firing(self._marks[job.name]) <= now
            is_open = (firing := record.written()) and not firing.ended
            if (is_due or is_open) and (lock := record.lock()):
                turn = Turn(record, lock, "schedule", self._clock)
                if is_due:
                    # Kept first, since a firing that a crash repeated would be paid for twice.
                    self._keep(self._marks | {job.name: Mark(self._marks[job.name].schedule, now)})
                threads.append(Thread(target=_take, args=(turn, job if is_due else None), daemon=True))
                threads[-1].start()
        return threads

    def _keep(self, marks: dict[str, Mark]) -> None:
        if marks != self._marks:
            folder = schedules_folder(self._home)
            folder.mkdir(mode=0o700, exist_ok=True)
            replace_file(folder / _MARKS, msgspec.json.encode(marks))
            self._marks = marks


def read_marks(home: Home) -> dict[str, Mark]:
    with suppress(FileNotFoundError, msgspec.DecodeError):
        return msgspec.json.decode((schedules_folder(home) / _MARKS).read_bytes(), type=dict[str, Mark])
    return {}


def mark_of(marks: dict[str, Mark], name: str, schedule: str, now: int) -> Mark:
    """A new or changed schedule starts now, so it has missed nothing."""
    mark = marks.get(name)
    if mark and mark.schedule == schedule and mark.through_us < now + _CORRECTION:
        return mark
    return Mark(schedule, now)


@lru_cache(maxsize=256)
def next_firing(mark: Mark) -> int:
    """In the past if one was missed."""
    return Crontab.parse(mark.schedule).next_after(mark.through_us)


def _take(turn: Turn, job: ScheduledJob | None) -> None:
    with turn:
        if job is None:
            turn.clear_away()
            return
        _log.info("firing started", extra={"job": job.name})
        firing = turn.fire(job.work)
    severity = logging.WARNING if firing.outcome in FAILURES else logging.INFO
    _log.log(severity, "firing ended", extra={"job": job.name, "outcome": firing.outcome})
