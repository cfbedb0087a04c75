"""`harness serve`: the service as a process, with its lock, threads, sockets and signals."""

import fcntl
import gc
import logging
import os
import resource
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from aggregates.errors import RefusedError
from aggregates.model import Model
from aggregates.private import make_private
from aggregates.store import open_store
from aggregates.times import clock
from policy_service.api.runtime import RuntimeService
from policy_service.config import load_config
from policy_service.doctor.finding import Finding
from policy_service.doctor.retention import check_retention
from policy_service.doctor.start import check_start
from policy_service.home import Home
from policy_service.live.jobs import jobs_of, schedules_of, working
from policy_service.live.service import Service
from policy_service.rpc.server import serving

_log = logging.getLogger(__name__)

_SWITCH_SECONDS = 0.0005
"""A turn gives up Python's lock at each query, and waits this long for a backtest to hand it back."""

_OPEN_FILES = 4096
"""Each call is a socket. macOS starts a process with room for 256, which the network alone may fill."""


class Serving(Model):
    pid: int
    socket: Path
    rules: int
    follows: list[Path]
    findings: list[Finding]


def serve(home: Home, on_ready: Callable[[Serving], None]) -> None:
    """Run until SIGTERM or Ctrl-C. SIGHUP reloads. Call this from the main thread."""
    next_signal = _catch_signals()
    sys.setswitchinterval(_SWITCH_SECONDS)
    _allow_open_files()
    load_config(home.config_file)  # A fault there should leave no new store behind.
    with (
        _only_service(home),
        open_store(home.store, write=True) as db,
        closing(Service(home, db, clock)) as service,
        working(jobs_of(service)),
        serving(service),
        working([schedules_of(service)]),  # Last, since a firing calls the socket.
    ):
        gc.freeze()  # A full collection stops every thread, and most of what it would visit is loaded code.
        rules = len(service.desk.running)
        _log.info("service started", extra={"rules": rules})
        follows, findings = list(service.config.sources.follow), _findings(service)
        on_ready(
            Serving(pid=os.getpid(), socket=home.socket, rules=rules, follows=follows, findings=findings)
        )
        while next_signal() == signal.SIGHUP:
            _reload(service)
    _log.info("service stopped")


def _reload(service: Service) -> None:
    """A signal has no answer, so what `harness reload` would print goes to the log."""
    try:
        result = RuntimeService(service.workspace()).reload()
    except RefusedError as error:
        _log.error("reload refused", extra={"cause": str(error)})
        return
    for finding in result.findings:
        _log.warning("reloaded with a warning", extra=finding.model_dump(exclude={"severity"}))
    if result.needs_restart:
        _log.warning("[server] has another address or certificate; restart the service to use it")


def _findings(service: Service) -> list[Finding]:
    retention = service.config.memory.rules.journal_retention
    with service.reading() as db:
        return [
            *check_start(service.workspace(), service.desk.policy),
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
    with os.fdopen(os.open(home.state_folder / "service.lock", os.O_RDWR | os.O_CREAT, 0o600), "r+") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise RefusedError(
                f"the service is already running for {home.state_folder}, as process {lock.read().strip()}; "
                "stop that one first, or use `harness reload`"
            ) from None
        print(f"{os.getpid():<10}", file=lock, flush=True)
        _tidy(home)
        yield


def _tidy(home: Home) -> None:
    """Close what was left open to others, and delete the prompts that an earlier release's hook left."""
    # HARNESS_POLICY_HOME may name a folder that has other uses, so only what is ours is touched there.
    own = [] if home.state_folder == home.config_folder else [home.state_folder]
    make_private(home.config_file, home.clones_folder, *own)
    for left in home.state_folder.glob("hook-input-*"):
        left.unlink(missing_ok=True)
