"""What is kept of a job's firings: a folder with the lock, the latest record and the latest output.

These are files and not rows, since a firing outlives the service that started it.
"""

import fcntl
import shutil
import time
from datetime import datetime
from pathlib import Path
from typing import BinaryIO

from pydantic import ValidationError

from harness_policy.files import replace_file, try_lock
from harness_policy.models import Model
from harness_policy.times import to_datetime
from policy_service.config.home import Home

FAILURES = ("failed", "timed_out", "lost")
LOST = "its process ended without a result"


class JobFiring(Model):
    """One firing of a scheduled job, and how it ended."""

    name: str
    trigger: str
    started: datetime
    ended: datetime | None = None
    outcome: str = "running"
    """Or how the run closed, or `held`, or `lost` if what supervised it died."""
    detail: str = ""
    run: str | None = None
    exit_code: int | None = None
    failures: int = 0
    """How many firings have failed since the last success."""


class JobRecord:
    """The folder that holds a job's lock and its latest firing.

    Only the holder of the lock writes.
    """

    def __init__(self, home: Home, name: str) -> None:
        self.home, self.name = home, name
        self.folder = schedules_folder(home) / name
        self.stdout, self.stderr = self.folder / "stdout", self.folder / "stderr"
        self.scratch = self.folder / "scratch"
        """It exists during a one-shot's firing only."""
        self._file, self._lock = self.folder / "firing.json", self.folder / "lock"

    def lock(self, patience: float = 0) -> BinaryIO | None:
        """The right to fire, or None while a firing runs. It lasts until each process has closed its copy."""
        for folder in (self.home.state_folder, self.folder.parent, self.folder):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock, deadline = self._lock.open("ab"), time.monotonic() + patience
        while not try_lock(lock):
            if time.monotonic() >= deadline:
                lock.close()
                return None
            time.sleep(0.05)
        return lock

    def written(self) -> JobFiring | None:
        try:
            return JobFiring.model_validate_json(self._file.read_bytes())
        except (FileNotFoundError, ValidationError):
            return None

    def latest(self) -> JobFiring | None:
        """As `written`, but true also of a firing that could not write its end."""
        firing = self.written()
        if firing and not firing.ended:
            with self._lock.open("ab") as lock:
                if try_lock(lock, fcntl.LOCK_SH) and (firing := self.written()) and not firing.ended:
                    return _ended(firing, None, "lost", LOST)
        return firing

    def begin(self, trigger: str, now: int) -> None:
        before = self.written()
        failures = before.failures if before else 0
        self._save(JobFiring(name=self.name, trigger=trigger, started=to_datetime(now), failures=failures))
        for path in (self.stdout, self.stderr):
            path.unlink(missing_ok=True)

    def name_run(self, run: str) -> None:
        self._save(self._current().model_copy(update={"run": run}))

    def end(self, now: int, outcome: str, detail: str = "", exit_code: int | None = None) -> JobFiring:
        firing = _ended(self._current(), to_datetime(now), outcome, detail)
        firing.exit_code = exit_code
        self._save(firing)
        return firing

    def output(self) -> tuple[str, str]:
        """What the latest firing wrote to standard output and to standard error."""
        return _text(self.stdout), _text(self.stderr)

    def remove_scratch(self) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)

    def _current(self) -> JobFiring:
        return JobFiring.model_validate_json(self._file.read_bytes())

    def _save(self, firing: JobFiring) -> None:
        replace_file(self._file, firing.model_dump_json().encode())


def schedules_folder(home: Home) -> Path:
    return home.state_folder / "schedules"


def _ended(firing: JobFiring, at: datetime | None, outcome: str, detail: str) -> JobFiring:
    failures = 0 if outcome == "success" else firing.failures + (outcome in FAILURES)
    return firing.model_copy(update={"ended": at, "outcome": outcome, "detail": detail, "failures": failures})


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""
