"""What the service does by itself. Each job has a thread, so a slow one delays no other."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from threading import Event, Thread

from aggregates.errors import RefusedError
from policy_engine.live.engine import Outcome
from policy_service.api.runs import RunService
from policy_service.episodes.keeper import Keeper
from policy_service.facts.upkeep import FactUpkeep
from policy_service.live.actions import Outbox
from policy_service.live.followers import Followers
from policy_service.live.holds_file import note_holds_changed, write_holds_file
from policy_service.live.logs import RuleLog
from policy_service.live.service import Service
from policy_service.schedules.jobs import scheduled_jobs
from policy_service.schedules.scheduler import Scheduler

_log = logging.getLogger(__name__)

_GRACE_SECONDS = 5.0


@dataclass(frozen=True)
class Job:
    name: str
    step: Callable[[], object]
    """Does what is due, and returns. If it raises, that is logged and it is called again later."""
    pause_seconds: float
    wake: Event = field(default_factory=Event)
    """Set this to cut the pause short."""
    rest_seconds: float = 0.0
    """A further pause that nothing cuts short, so that working off a backlog leaves live events the cores."""
    pauses_first: bool = False


def jobs_of(service: Service) -> list[Job]:
    outbox = Outbox(service)
    followers = Followers(service)
    keeper = Keeper(service)
    facts = FactUpkeep(service)

    def note_new_holds(outcome: Outcome) -> None:
        if any(fire.action in ("hold", "stop", "target_gone") for fire in outcome.fires):
            note_holds_changed(service.workspace())

    service.desk.listeners.append(note_new_holds)
    note_holds_changed(service.workspace())
    return [
        Job("time", service.keep_time, 1.0),
        Job("followers", followers.read_recent, 0.4, followers.more_recent),
        Job("backlog", followers.read_backlog, 0.4, followers.more_backlog),
        Job("recovery", service.recover, 0.5),
        # The first pause is the operator's time to heed the warning at the start.
        Job("retention", service.prune, 600.0, pauses_first=True),
        Job("actions", outbox.step, 1.0, outbox.wake),
        Job("facts", facts.settle, 30.0),
        Job("digest", facts.send_digest, 30.0),
        Job("log", RuleLog(service).log_ended_holds, 2.0),
        Job("episodes", keeper.step, 15.0, keeper.more, rest_seconds=2.0),
        Job("holds", lambda: write_holds_file(service.workspace()), 1.0),
        Job("runs", RunService(service.workspace()).settle, 2.0),
    ]


def schedules_of(service: Service) -> Job:
    scheduler = Scheduler(service.home, service.clock, lambda: scheduled_jobs(service.config))
    return Job("schedules", scheduler.step, 1.0)


@contextmanager
def working(jobs: Sequence[Job]) -> Iterator[None]:
    """Run the jobs during the block. A step that hangs at its end is left behind, as after a crash."""
    stopping = Event()
    threads = [Thread(target=_repeat, args=(job, stopping), name=job.name, daemon=True) for job in jobs]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stopping.set()
        for job in jobs:
            job.wake.set()
        deadline = time.monotonic() + _GRACE_SECONDS
        for thread in threads:
            thread.join(max(deadline - time.monotonic(), 0))


def _repeat(job: Job, stopping: Event) -> None:
    logged = None
    if job.pauses_first:
        stopping.wait(job.pause_seconds)
    while not stopping.is_set():
        try:
            job.step()
            logged = None
        except Exception as error:
            # Any other message may quote an agent's text.
            cause = str(error) if isinstance(error, RefusedError) else type(error).__name__
            if cause != logged:
                _log.error("job failed", extra={"job": job.name, "cause": cause}, exc_info=True)
            logged = cause
        stopping.wait(job.rest_seconds)
        job.wake.wait(job.pause_seconds)
        job.wake.clear()
