"""Which processes belong to an agent, and on which session. A folder holds it, service or not."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import msgspec
import psutil

from harness_policy.files import privately
from policy_service.config.home import Home
from policy_service.processes.tree import identify, running_pid


class ProcessNotes:
    """A folder with a small file for each of some running processes.

    A later process with the same pid has no note. One that is being written may be read cut short.
    """

    def __init__(self, home: Home, name: str) -> None:
        self._folder = home.state_folder / name

    def read(self, pid: int) -> bytes | None:
        try:
            return (self._folder / identity).read_bytes() if (identity := identify(pid)) else None
        except FileNotFoundError:
            return None

    def write(self, pid: int, note: bytes) -> None:
        """It also clears away the notes of processes that have ended."""
        if (identity := identify(pid)) is None:
            return
        for folder in (self._folder.parent, self._folder):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for entry in self._folder.iterdir():
            if running_pid(entry.name) is None:
                entry.unlink(missing_ok=True)
        with open(self._folder / identity, "wb", opener=privately) as file:
            file.write(note)


_AGENTS, _SERVICE, _INSTALLATION = "agents", "service", "installation"
_looking_up = threading.Lock()
"""Without it, all the calls that meet the start of a second would each do the look-up."""


def register_agent(home: Home, pid: int, label: str) -> None:
    """From now on this process, and all that it starts, is the agent `label`. Repeating this is cheap."""
    # Everything descends from pid 1, the operator's shell too.
    if pid > 1 and not _registered(home, pid):
        ProcessNotes(home, _AGENTS).write(pid, label.encode(errors="replace"))


def agent_above(home: Home, pid: int) -> str | None:
    """The label of the agent that `pid` is or descends from, or None.

    A process that has lost its parents is still known by its group, its session or its environment.
    """
    for process in lineage(pid):
        if is_service(home, process.pid):
            break
        with suppress(psutil.Error, ProcessLookupError, PermissionError):
            for leader in (process.pid, os.getpgid(process.pid), os.getsid(process.pid)):
                if label := _registered(home, leader):
                    return label
            environment = process.environ()
            if run := environment.get("HARNESS_RUN"):
                return run
            if run := environment.get("HARNESS_RUN_ID"):
                return f"Harness run {run}"
    return None


def note_service(home: Home) -> None:
    """`harness exec` adopts orphans, so a service that a hook starts may become its child, but no agent's."""
    ProcessNotes(home, _SERVICE).write(os.getpid(), b"")


def note_installation(home: Home) -> None:
    """For the service, which goes on running the code that it loaded, whatever is installed later."""
    ProcessNotes(home, _INSTALLATION).write(os.getpid(), _installation())


def runs_this_installation(home: Home, pid: int) -> bool:
    return ProcessNotes(home, _INSTALLATION).read(pid) == _installation()


def _installation() -> bytes:
    """Installing writes each file anew, also where the version's number stays."""
    return os.fsencode(f"{os.path.realpath(__file__)} {Path(__file__).stat().st_mtime_ns}")


def is_service(home: Home, pid: int) -> bool:
    return ProcessNotes(home, _SERVICE).read(pid) is not None


def children_but_service(home: Home) -> list[psutil.Process]:
    return [each for each in psutil.Process().children() if not is_service(home, each.pid)]


def agent_lately_above(home: Home, pid: int) -> str | None:
    """As `agent_above`, but the answer may be up to a second old."""
    with _looking_up:
        return _agent_in_second(home, pid, int(time.monotonic()))


@lru_cache(maxsize=256)
def _agent_in_second(home: Home, pid: int, _second: int) -> str | None:
    return agent_above(home, pid)


def lineage(pid: int) -> Iterator[psutil.Process]:
    """The process and its ancestors, nearest first."""
    seen = set()
    with suppress(psutil.Error):
        while pid > 0 and pid not in seen:
            seen.add(pid)
            yield (process := psutil.Process(pid))
            pid = process.ppid()


def _registered(home: Home, pid: int) -> str | None:
    label = ProcessNotes(home, _AGENTS).read(pid) if pid > 1 else None
    return None if label is None else label.decode(errors="replace") or "an agent"


_SESSIONS = "sessions"


class HookedSession(msgspec.Struct):
    """The session that an agent's process last reported through its hook."""

    session: str
    transcript: str


def note_session(home: Home, pid: int, session: HookedSession) -> None:
    if session != session_of(home, pid):
        ProcessNotes(home, _SESSIONS).write(pid, msgspec.json.encode(session))


def session_of(home: Home, pid: int) -> HookedSession | None:
    try:
        return msgspec.json.decode(ProcessNotes(home, _SESSIONS).read(pid) or b"", type=HookedSession)
    except msgspec.DecodeError:
        return None
