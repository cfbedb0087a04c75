"""Firing the jobs that are due, and telling each job's next and latest firing."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from threading import Thread

import msgspec

from harness_policy.files import replace_file
from harness_policy.models import Model
from harness_policy.times import HOUR, to_datetime
from policy_service.config.crontab import next_after
from policy_service.config.home import Home
from policy_service.config.settings import Config
from policy_service.features.schedules.firing import FiringResult, JobLock
from policy_service.features.schedules.records import FAILURES, JobFiring, JobRecord, schedules_folder

_log = logging.getLogger(__name__)

MINE_JOB = "rules mine"
SYNC_JOB = "graph sync"

_MARKS = "marks.json"
_CORRECTION = 3 * HOUR
"""A clock that goes back by less repeats no firing. One that goes back by more was wrong before."""


@dataclass(frozen=True)
class ScheduledJob:
    """A job's name and schedule, with the work that a firing does."""

    name: str
    """A built-in job is named after its command. The space in that keeps it apart from every one-shot."""
    schedule: str | None
    work: Callable[[JobLock], FiringResult | None]
    """Runs in a thread of the service. For a child process, call `job_lock.run_child`."""


class Mark(msgspec.Struct, frozen=True):
    """Every firing of `schedule` up to this time has been started, or was before the schedule was set."""

    schedule: str
    through_us: int


class Scheduler:
    """Starts each job when it is due, and keeps on disk how far it has come."""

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
            record = JobRecord(self._home, job.name)
            is_due = job.name in self._marks and next_firing(self._marks[job.name]) <= now
            is_open = (firing := record.written()) and not firing.ended
            if (is_due or is_open) and (lock := record.lock()):
                job_lock = JobLock(record, lock, "schedule", self._clock)
                if is_due:
                    # Kept first, since a firing that a crash repeated would be paid for twice.
                    self._keep(self._marks | {job.name: Mark(self._marks[job.name].schedule, now)})
                threads.append(Thread(target=_take, args=(job_lock, job if is_due else None), daemon=True))
                threads[-1].start()
        return threads

    def _keep(self, marks: dict[str, Mark]) -> None:
        if marks != self._marks:
            folder = schedules_folder(self._home)
            folder.mkdir(mode=0o700, exist_ok=True)
            replace_file(folder / _MARKS, msgspec.json.encode(marks))
            self._marks = marks


class JobStatus(Model):
    """A scheduled job, with its next and its latest firing."""

    name: str
    built_in: bool
    schedule: str | None
    next: datetime | None
    due: bool
    """Whether `next` has passed. It then fires once the service runs and the last firing is over."""
    last: JobFiring | None
    folder: Path
    """It holds the latest firing's `stdout` and `stderr`."""


def job_schedules(config: Config) -> dict[str, str | None]:
    """Every job by name, with its schedule if it has one."""
    schedules = {name: one_shot.schedule for name, one_shot in config.one_shot.items()}
    schedules[MINE_JOB] = config.memory.mine_schedule
    if config.graph.repo:
        schedules[SYNC_JOB] = config.graph.sync_schedule
    for name, repo in config.policy_repo.items():
        if repo.sync_schedule:
            schedules[policy_sync_job(name)] = repo.sync_schedule
    return schedules


def policy_sync_job(repo: str) -> str:
    return f"policy sync {repo}"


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
    return next_after(mark.schedule, mark.through_us)


def _take(job_lock: JobLock, job: ScheduledJob | None) -> None:
    with job_lock:
        if job is None:
            job_lock.clear_away()
            return
        _log.info("firing started", extra={"job": job.name})
        firing = job_lock.fire(job.work)
    severity = logging.WARNING if firing.outcome in FAILURES else logging.INFO
    _log.log(severity, "firing ended", extra={"job": job.name, "outcome": firing.outcome})


def job_statuses(home: Home, config: Config, now: int) -> list[JobStatus]:
    marks, statuses = read_marks(home), []
    for name, schedule in job_schedules(config).items():
        record = JobRecord(home, name)
        at = next_firing(mark_of(marks, name, schedule, now)) if schedule else None
        statuses.append(
            JobStatus(
                name=name,
                built_in=name not in config.one_shot,
                schedule=schedule,
                next=None if at is None else to_datetime(at),
                due=at is not None and at <= now,
                last=record.latest(),
                folder=record.folder,
            )
        )
    return statuses
