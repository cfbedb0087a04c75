"""Which session an agent's process is on, as its hook last said."""

import msgspec

from policy_service.agents.notes import ProcessNotes
from policy_service.home import Home

_FOLDER = "sessions"


class HookedSession(msgspec.Struct):
    session: str
    transcript: str


def note_session(home: Home, pid: int, session: HookedSession) -> None:
    if session != session_of(home, pid):
        ProcessNotes(home, _FOLDER).write(pid, msgspec.json.encode(session))


def session_of(home: Home, pid: int) -> HookedSession | None:
    try:
        return msgspec.json.decode(ProcessNotes(home, _FOLDER).read(pid) or b"", type=HookedSession)
    except msgspec.DecodeError:
        return None
