"""A folder with a note for each of some running processes."""

from aggregates.private import privately
from policy_service.agents.identity import identify, running_pid
from policy_service.home import Home


class ProcessNotes:
    """A later process with the same pid has no note. One that is being written may be read cut short."""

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
