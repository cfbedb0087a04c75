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
        if psutil.LINUX:
            # Linux counts from boot. psutil adds the time of boot, which moves when the clock is set.
            ticks = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[19]
            return f"{pid}-{int(ticks)}-{_boot()}"
        return f"{pid}-{process.create_time():.3f}"
    except (psutil.Error, FileNotFoundError, ProcessLookupError):
        return None


def running_pid(identity: str) -> int | None:
    """The pid of that very process, if it still runs."""
    pid = identity.partition("-")[0]
    return int(pid) if pid.isdecimal() and identify(int(pid)) == identity else None


@cache
def _boot() -> str:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text()[:8]
    except OSError:
        return ""
