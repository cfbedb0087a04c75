"""One firing of a job, from its lock to its record. It is the same on a schedule and by hand.

A process of its own supervises a one-shot, since that takes over signals and children.
"""

import signal
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from threading import Event
from typing import BinaryIO, NamedTuple, Self

import psutil

from harness_policy.errors import RefusedError, did_you_mean
from harness_policy.files import privately, users_umask
from harness_policy.models import Model
from harness_policy.text import clipped
from harness_policy.times import SECOND, clock
from policy_service.config.home import Home
from policy_service.config.settings import Config
from policy_service.features.schedules.records import LOST, JobFiring, JobRecord
from policy_service.processes.run_files import Role, RunFiles, Trigger
from policy_service.processes.tree import NO_GROUP, end_tree, running_pid


class FiringResult(NamedTuple):
    """How a job's work ended."""

    outcome: str
    detail: str = ""
    """It is shown to the operator and never logged."""


@dataclass(frozen=True)
class JobLock:
    """The sole right to fire a job, until the `with` block ends."""

    record: JobRecord
    file: BinaryIO
    trigger: Trigger
    clock: Callable[[], int]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.file.close()

    def fire(self, work: Callable[["JobLock"], FiringResult | None]) -> JobFiring:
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


_MINER_PROMPT = Path(__file__).with_name("miner_prompt.md")
_ASKER_PROMPT = Path(__file__).with_name("asker_prompt.md")


class Order(Model):
    """A one-shot as the configuration has it at one moment. A later reload does not change its firing."""

    name: str
    command: list[str]
    prompt: str
    model: str
    max_cost_usd: str
    timeout_seconds: int
    roles: list[Role]
    folder: str = ""


class Assignment(Model):
    """What the supervising process reads from its standard input."""

    order: Order
    home: Home
    trigger: Trigger
    lock: int


def order_of(config: Config, name: str) -> Order:
    if (one_shot := config.one_shot.get(name)) is None:
        hint = did_you_mean(name, config.one_shot) or (
            "; add [one_shot.NAME] to policy.toml, then run `harness reload` if the service runs"
        )
        raise RefusedError(f'no one-shot is named "{clipped(name, 80)}"{hint}')
    listed: dict[Role, tuple[str, ...]] = {
        "miner": config.memory.rule_miners,
        "consolidator": config.memory.consolidators,
    }
    asks = name == config.graph.ask_harness
    return Order(
        name=name,
        command=one_shot.words,
        prompt=one_shot.prompt or (_ASKER_PROMPT if asks else _MINER_PROMPT).read_text(encoding="utf-8"),
        model=one_shot.model,
        max_cost_usd=f"{Decimal(str(one_shot.max_cost_usd)):f}",
        timeout_seconds=one_shot.timeout // SECOND,
        roles=["asker"] if asks else [role for role, names in listed.items() if name in names],
        folder=str(one_shot.folder or ""),
    )


@contextmanager
def lock_by_hand(home: Home, name: str) -> Iterator[JobLock]:
    record = JobRecord(home, name)
    # Whoever asks whether it runs has the lock for an instant.
    if (lock := record.lock(patience=0.5)) is None:
        raise RefusedError(f"{name} is running, and firings never overlap; see `harness one-shot list`")
    with JobLock(record, lock, "manual", clock) as job_lock:
        yield job_lock
