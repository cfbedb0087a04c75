"""Naming a process so that a later one with the same pid is not taken for it."""

from functools import cache
from pathlib import Path

import psutil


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
