"""`harness serve`: the service as a process, with its lock, jobs, sockets and signals."""

import gc
import logging
import os
import resource
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from threading import Event, Thread

from harness_policy.errors import RefusedError
from harness_policy.files import make_private, try_lock
from harness_policy.models import Model
from harness_policy.store.database import open_store
from harness_policy.times import clock
from policy_engine.live.engine import Outcome
from policy_service.api.admin import AdminService
from policy_service.api.runs import RunService
from policy_service.config.home import Home
from policy_service.config.loading import load_config
from policy_service.config.managed import is_managed
from policy_service.features.doctor.activity import check_retention
from policy_service.features.doctor.checkup import check_start
from policy_service.features.doctor.finding import DoctorFinding
from policy_service.features.episodes import EpisodeJob
from policy_service.features.facts import FactUpkeep
from policy_service.features.hooks.holds_file import note_holds_changed, write_holds_file
from policy_service.features.schedules.scheduler import Scheduler
from policy_service.processes.background import announce_ready
from policy_service.processes.registry import note_installation, note_service
from policy_service.rpc.server.listen import serving
from policy_service.runtime import logs
from policy_service.runtime.actions import Outbox
from policy_service.runtime.followers import Followers
from policy_service.runtime.hook_queue import hook_queue
from policy_service.runtime.logs import RuleLog
from policy_service.runtime.rereading import Rereader
from policy_service.runtime.service import Service
from policy_service.runtime.workspace import Workspace
from policy_service.workflows.hub_link import REST_SECONDS, HubLink
from policy_service.workflows.jobs import scheduled_jobs

_log = logging.getLogger(__name__)

_GRACE_SECONDS = 5.0
_LOCK_TRIES = 10
"""Whoever looks whether a service runs takes its lock for a moment."""


class _AlreadyServedError(RefusedError):
    """Another service has the state folder."""


@dataclass(frozen=True)
class Job:
    """Work that the service repeats in a thread of its own."""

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
    rereader = Rereader(service)
    episodes = EpisodeJob(service)
    facts = FactUpkeep(service)
    hub = HubLink(service)

    def note_new_holds(outcome: Outcome) -> None:
        if any(fire.action.holds for fire in outcome.fires):
            note_holds_changed(Workspace.of(service))

    service.writer.listeners.append(note_new_holds)
    hook_queue(service).recover()
    note_holds_changed(Workspace.of(service))
    return [
        Job("time", service.tick_and_derive, 1.0),
        Job("followers", followers.read_recent, 0.4, followers.more_recent),
        Job("backlog", followers.read_backlog, 0.4, followers.more_backlog),
        Job("rereading", rereader.step, 2.0, rereader.more, rest_seconds=0.4),
        Job("erasing", service.erase_unwanted_text, 30.0, pauses_first=True),
        Job("checkpoints", service.checkpoint, 0.5),
        Job("ids", service.refill_id_filter, 1.0),
        Job("recovery", service.recover, 0.5),
        # The first pause is the operator's time to heed the warning at the start.
        Job("retention", service.prune, 600.0, pauses_first=True),
        Job("actions", outbox.step, 1.0, outbox.wake),
        Job("facts", facts.settle, 30.0),
        Job("digest", facts.send_digest, 30.0),
        Job("log", RuleLog(service).log_ended_holds, 2.0),
        Job("episodes", episodes.step, 15.0, episodes.more, rest_seconds=2.0),
        Job("hub", hub.step_and_wait, 0.0, hub.more, REST_SECONDS),
        Job("holds", lambda: write_holds_file(Workspace.of(service)), 1.0),
        Job("runs", RunService(Workspace.of(service)).settle, 2.0),
    ]


def schedules_of(service: Service) -> Job:
    scheduler = Scheduler(
        service.home, service.clock, lambda: scheduled_jobs(service.config, service.take_up)
    )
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


_SWITCH_SECONDS = 0.0005
"""A write gives up Python's lock at each query, and waits this long for a backtest to hand it back."""

_OPEN_FILES = 4096
"""Each call is a socket. macOS starts a process with room for 256, which the network alone may fill."""


class Serving(Model):
    """What `harness serve` reports once it is ready."""

    pid: int
    socket: Path
    rules: int
    follows: list[Path]
    findings: list[DoctorFinding]


def serve(home: Home, on_ready: Callable[[Serving], None], *, despite_faults: bool = False) -> None:
    """Run until SIGTERM or Ctrl-C. SIGHUP reloads. Call this from the main thread."""
    next_signal = _catch_signals()
    sys.setswitchinterval(_SWITCH_SECONDS)
    _allow_open_files()
    # The hook that may have started this is waiting, and its answer should not wait for an import too.
    import_module("policy_service.features.hooks.checkpoint")
    if not (is_managed() or (despite_faults and home.store.exists())):
        load_config(home.config_file)  # A fault there should leave no new store behind.
    with (
        _only_service(home),
        open_store(home.store, write=True) as db,
        closing(Service(home, db, clock, despite_faults=despite_faults)) as service,
        working(jobs_of(service)),
        hook_queue(service).working(),
        serving(service),
        working([schedules_of(service)]),  # Last, since a firing calls the socket.
    ):
        announce_ready(home)
        gc.freeze()  # A full collection stops every thread, and most of what it would visit is loaded code.
        rules = len(service.writer.running)
        _log.info("service started", extra={"rules": rules})
        follows, findings = list(service.config.sources.follow), _findings(service)
        on_ready(
            Serving(pid=os.getpid(), socket=home.socket, rules=rules, follows=follows, findings=findings)
        )
        while next_signal() == signal.SIGHUP:
            _reload(service)
    _log.info("service stopped")


def serve_in_background(home: Home) -> None:
    """As a hook, `service start` or a service manager runs it. Only a refusal to start is printed."""
    logs.configure(home.log)
    with suppress(OSError):
        note_service(home)

    def on_ready(ready: Serving) -> None:
        with Path(os.devnull).open("wb") as nowhere:
            for stream in (1, 2):
                os.dup2(nowhere.fileno(), stream)
        for finding in ready.findings:
            _log.warning("started with a warning", extra=finding.model_dump(exclude={"severity"}))

    try:
        serve(home, on_ready, despite_faults=True)  # Nobody watches, and listed rules must answer.
    except _AlreadyServedError:
        _log.info("another service runs")  # No failure, which a service manager would try again and again.
    except RefusedError as error:
        _log.error("start refused", extra={"cause": str(error)})
        raise


def _reload(service: Service) -> None:
    """A signal has no answer, so what `harness reload` would print goes to the log."""
    try:
        result = AdminService(Workspace.of(service)).reload()
    except RefusedError as error:
        _log.error("reload refused", extra={"cause": str(error)})
        return
    for finding in result.findings:
        _log.warning("reloaded with a warning", extra=finding.model_dump(exclude={"severity"}))
    if result.needs_restart:
        _log.warning("[server] has another address or certificate; restart the service to use it")


def _findings(service: Service) -> list[DoctorFinding]:
    retention = service.config.memory.rules.journal_retention
    with service.reading() as db:
        return [
            *check_start(Workspace.of(service), service.writer.policy),
            *check_retention(db, retention, service.clock(), "in 10 minutes"),
        ]


def _allow_open_files() -> None:
    allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if allowed < _OPEN_FILES:
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(_OPEN_FILES, most), most))


def _catch_signals() -> Callable[[], int]:
    """Gives a wait for the next one. A handler alone wakes nobody when a signal lands on another thread."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    return lambda: os.read(reader, 1)[0]


@contextmanager
def _only_service(home: Home) -> Iterator[None]:
    """The system frees this lock however the process ends."""
    home.state_folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with os.fdopen(os.open(home.service_lock, os.O_RDWR | os.O_CREAT, 0o600), "r+") as lock:
        for _ in range(_LOCK_TRIES):
            if try_lock(lock):
                break
            time.sleep(0.02)
        else:
            raise _AlreadyServedError(
                f"the service is already running for {home.state_folder}, as process {lock.read().strip()}; "
                "stop that one first, or use `harness reload`"
            )
        print(f"{os.getpid():<10}", file=lock, flush=True)
        _tidy(home)
        with suppress(OSError):
            note_installation(home)
        yield


def _tidy(home: Home) -> None:
    """Close what was left open to others, and delete the prompts that an earlier release's hook left."""
    # HARNESS_POLICY_HOME may name a folder that has other uses, so only what is ours is touched there.
    own = [] if home.state_folder == home.config_folder else [home.state_folder]
    make_private(home.config_file, home.clones_folder, *own)
    for left in home.state_folder.glob("hook-input-*"):
        left.unlink(missing_ok=True)
