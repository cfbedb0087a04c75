"""Each job's next and latest firing."""

from datetime import datetime
from pathlib import Path

from harness_policy.models import Model
from harness_policy.times import to_datetime
from policy_service.config.home import Home
from policy_service.config.settings import Config
from policy_service.features.schedules.jobs import scheduled_jobs
from policy_service.features.schedules.records import Firing, Record
from policy_service.features.schedules.scheduler import mark_of, next_firing, read_marks


class JobStatus(Model):
    name: str
    built_in: bool
    schedule: str | None
    next: datetime | None
    due: bool
    """Whether `next` has passed. It then fires once the service runs and the last firing is over."""
    last: Firing | None
    folder: Path
    """It holds the latest firing's `stdout` and `stderr`."""


def job_statuses(home: Home, config: Config, now: int) -> list[JobStatus]:
    marks, statuses = read_marks(home), []
    for job in scheduled_jobs(config):
        record = Record(home, job.name)
        at = next_firing(mark_of(marks, job.name, job.schedule, now)) if job.schedule else None
        statuses.append(
            JobStatus(
                name=job.name,
                built_in=job.name not in config.one_shot,
                schedule=job.schedule,
                next=None if at is None else to_datetime(at),
                due=at is not None and at <= now,
                last=record.latest(),
                folder=record.folder,
            )
        )
    return statuses
