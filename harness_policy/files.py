"""Reading the text files that users write, and writing small or private files."""

import fcntl
import io
import os
import stat
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from harness_policy.errors import RefusedError


def read_text_file(path: Path, max_bytes: int) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)  # A pipe has no size to ask for.
    except OSError as error:
        raise RefusedError(f"the file cannot be read: {error.strerror}") from None
    if len(data) > max_bytes:
        raise RefusedError(f"the file is larger than {max_bytes:,} bytes")
    return text_of(data)


def read_named_file(path: Path, max_bytes: int, name: str = "") -> str:
    """As `read_text_file`, but a refusal starts with `name`, or else with the path."""
    try:
        return read_text_file(path, max_bytes)
    except RefusedError as error:
        raise RefusedError(f"{name or path}: {error}") from None


def text_of(data: bytes) -> str:
    """A file's text, without a byte-order mark and with `\\n` line ends."""
    try:
        return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise RefusedError(f"line {line} is not UTF-8 text; save the file as UTF-8") from None


def replace_file(path: Path, content: bytes, *, mode: int = 0o600, durable: bool = False) -> None:
    """A reader finds the old content or the new. If it is `durable`, so does one after a power cut."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "wb") as file:
            os.fchmod(descriptor, mode)
            file.write(content)
            if durable:
                file.flush()
                os.fsync(descriptor)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)


def try_lock(file: io.IOBase | BinaryIO, kind: int = fcntl.LOCK_EX) -> bool:
    """Take a lock on it, unless that would mean waiting."""
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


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
