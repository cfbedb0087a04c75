"""Keeping files to their owner, also those that a library creates."""

import os
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_OTHERS = 0o077
_lock = threading.Lock()
_outer_umasks: list[int] = []


@contextmanager
def creating_privately() -> Iterator[None]:
    """The umask is the whole process's, so it comes back when the last thread leaves its block."""
    with _lock:
        _outer_umasks.append(os.umask(_OTHERS))
    try:
        yield
    finally:
        with _lock:
            os.umask(_outer_umasks.pop())


def users_umask() -> int:
    """For `Popen(umask=…)`, so that the user's command creates files as it would anywhere."""
    with _lock:
        return _outer_umasks[0] if _outer_umasks else -1


def privately(path: str, flags: int) -> int:
    """An `opener` for `open`."""
    return os.open(path, flags, 0o600)


def make_private(*paths: Path) -> None:
    """Those that exist and are this user's own."""
    for path in paths:
        with suppress(OSError):
            found = path.stat()
            if found.st_uid == os.getuid() and found.st_mode & _OTHERS:
                path.chmod(stat.S_IMODE(found.st_mode) & ~_OTHERS)
