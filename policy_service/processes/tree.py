"""Naming a process, ending its tree, and running a command of `policy.toml` without a shell."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from harness_policy.files import users_umask


def identify(pid: int) -> str | None:
    """`<pid>-<start>`, or None if no such process runs."""
    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return None
        # The hash is of the start as the kernel keeps it. `create_time` moves when the clock is set.
        return f"{pid}-{hash(process) % 2**64:x}-{_boot()}"
    except psutil.Error:
        return None


def running_pid(identity: str) -> int | None:
    """The pid of that very process, if it still runs."""
    pid = identity.partition("-")[0]
    return int(pid) if pid.isdecimal() and identify(int(pid)) == identity else None


@cache
def _boot() -> str:
    """Linux counts a start from the boot. macOS gives a date, and needs none of this."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text()[:8]
    except OSError:
        return ""


NO_GROUP = -1
"""For `end_tree`, when only its roots are known."""
GRACE_SECONDS = 5.0

_KILL_SECONDS = 2.0
"""A process that is stuck in the kernel, or is another user's, is not waited for any longer."""


def signal_group(group: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


def end_tree(group: int, roots: Callable[[], Iterable[psutil.Process]], grace: float = GRACE_SECONDS) -> None:
    """TERM to the process group, to `roots()` and to all their descendants. After `grace` seconds, KILL."""
    known: set[psutil.Process] = set()

    def survivors() -> list[psutil.Process]:
        known.update(roots(), (each for each in psutil.process_iter() if _group_of(each) == group))
        for process in [each for each in known if _runs(each)]:
            with suppress(psutil.Error):
                known.update(process.children(recursive=True))
        return [each for each in known if _runs(each)]

    def send(processes: list[psutil.Process], *numbers: int) -> None:
        outside = [each for each in processes if _group_of(each) != group]
        for number in numbers:
            if len(outside) < len(processes):
                signal_group(group, number)
            for process in outside:
                with suppress(psutil.Error):
                    process.send_signal(number)

    send(survivors(), signal.SIGTERM, signal.SIGCONT)
    deadline = time.monotonic() + grace
    while (left := survivors()) and time.monotonic() < deadline + _KILL_SECONDS:
        if time.monotonic() >= deadline:
            send(left, signal.SIGKILL)
        time.sleep(0.05)


def _group_of(process: psutil.Process) -> int | None:
    try:
        return os.getpgid(process.pid)
    except OSError:
        return None


def _runs(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


KILLED = "was killed"


def run_command(
    command: Sequence[str], variables: Mapping[str, str], seconds: float, given: bytes = b""
) -> str | None:
    """Why it failed, in words that follow its name, or None. `given` is its standard input."""
    try:
        child = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",  # inside a project, Harness would take a bare name for that project's harness
            env={**os.environ, **variables},
            start_new_session=True,
            umask=users_umask(),
        )
    except OSError as error:
        return f"could not be started: {error.strerror}"
    with child:
        try:
            child.communicate(given, seconds)
        except subprocess.TimeoutExpired:
            signal_group(child.pid, signal.SIGKILL)
            return f"{KILLED} after {seconds:g}s"
    if child.returncode < 0:
        return f"was ended by signal {-child.returncode}"
    return f"exited with {child.returncode}" if child.returncode else None
