"""Which session an agent's process is on, as its hook last said."""

from pathlib import Path

import msgspec

from policy_service.agents.identity import identify, running_pid
from policy_service.home import Home


class HookedSession(msgspec.Struct):
    session: str
    transcript: str


def note_session(home: Home, pid: int, session: HookedSession) -> None:
    if (identity := identify(pid)) is None or session == session_of(home, pid):
        return
    folder = _folder(home)
    folder.mkdir(mode=0o700, exist_ok=True)
    for entry in folder.iterdir():
        if running_pid(entry.name) is None:
            entry.unlink(missing_ok=True)
    (folder / identity).write_bytes(msgspec.json.encode(session))


def session_of(home: Home, pid: int) -> HookedSession | None:
    try:
        note = (_folder(home) / (identify(pid) or "gone")).read_bytes()
        return msgspec.json.decode(note, type=HookedSession)
    except (FileNotFoundError, msgspec.DecodeError):
        return None


def _folder(home: Home) -> Path:
    return home.state_folder / "sessions"
