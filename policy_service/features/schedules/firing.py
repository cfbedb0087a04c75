"""One firing of a job, from its lock to its record. It is the same on a schedule and by hand."""

import signal
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from threading import Event
from typing import BinaryIO, NamedTuple, Self

import psutil

from harness_policy.errors import RefusedError
from harness_policy.files import privately, users_umask
from policy_service.features.schedules.records import LOST, Firing, Record
from policy_service.processes.run_files import RunFiles, Trigger
from policy_service.processes.tree import NO_GROUP, end_tree, running_pid


class FiringResult(NamedTuple):
    """How a job's work ended."""

    outcome: str
    detail: str = ""
    """It is shown to the operator and never logged."""


@dataclass(frozen=True)
class JobLock:
    """The sole right to fire a job, until the `with` block ends."""

    record: Record
    file: BinaryIO
    trigger: Trigger
    clock: Callable[[], int]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.file.close()

    def fire(self, work: Callable[["JobLock"], FiringResult | None]) -> Firing:
        """`work` gives None if a child process was to end the record."""
        self.clear_away()
        self.record.begin(self.trigger, self.clock())
        try:
            result = work(self)
        except (RefusedError, OSError) as error:
            result = FiringResult("failed", str(error))
        if result:
            self.record.end(self.clock(), *result)
        self.clear_away()
        firing = self.record.written()
        assert firing
        return firing

    def run_child(self, command: Sequence[str], given: bytes = b"", cancel: Event | None = None) -> int:
        """Its exit code. It shares the lock, so nothing overlaps it even if this process is killed.

        `given` is its standard input, and its output goes to the record's files. `cancel` acts as Ctrl-C.
        """
        with (
            open(self.record.stdout, "ab", opener=privately) as stdout,
            open(self.record.stderr, "ab", opener=privately) as stderr,
        ):
            child = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=stdout,
                stderr=stderr,
                pass_fds=[self.file.fileno()],
                start_new_session=True,
                umask=users_umask(),
            )
        with suppress(KeyboardInterrupt):
            assert child.stdin
            with suppress(BrokenPipeError), child.stdin:
                child.stdin.write(given)
            while child.returncode is None and not (cancel and cancel.is_set()):
                with suppress(subprocess.TimeoutExpired):
                    child.wait(0.1 if cancel else None)
        child.send_signal(signal.SIGTERM)  # It does nothing to a child that has ended.
        return child.wait()

    def clear_away(self) -> None:
        """End what a firing left when its supervisor died. Nothing else would hold that to its timeout."""
        firing = self.record.written()
        if firing and not firing.ended:
            if firing.run:
                file = RunFiles(self.record.home).find(firing.run)
                _end_processes_of(firing.run, running_pid(file.leader or "") if file else None)
            self.record.end(self.clock(), "lost", LOST)
        self.record.remove_scratch()


def _end_processes_of(run: str, leader: int | None) -> None:
    """Those in the leader's group, and those whose environment names the run."""

    def marked() -> list[psutil.Process]:
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("HARNESS_RUN") == run:
                    found.append(process)
        return found

    end_tree(leader or NO_GROUP, marked)
