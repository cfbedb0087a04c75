"""Ending a run's processes."""

import os
import signal
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

import psutil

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
