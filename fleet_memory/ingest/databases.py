"""Reading an agent's SQLite database while it is in use, and leaving all its files as they are.

Only SQLite may open them: to close any other descriptor would release this process's locks.
"""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from fleet_memory.agents.table import AGENTS
from fleet_memory.ingest.discover import Source, file_mark
from fleet_memory.ingest.lines import Chunk, Position, UnreadableError

if TYPE_CHECKING:  # It brings the whole classifier, which a backtest would load for nothing.
    from fleet_memory.agents.database import DatabaseReader

_BUSY_SECONDS = 0.25
_LATER = "nothing is lost, and it is read the next time"


class Snapshot:
    """The messages of a database at one moment."""

    def __init__(self, connection: sqlite3.Connection, adapter: str, unlocked: str) -> None:
        """`unlocked` is the file's path if no lock keeps it from changing."""
        self.reader = cast("type[DatabaseReader[Any, Any]]", AGENTS[adapter].reader())
        self.connection = connection
        self._unlocked, self._mark = unlocked, file_mark(unlocked)

    def check(self) -> None:
        if self._unlocked and file_mark(self._unlocked) != self._mark:
            raise UnreadableError(f"changed while it was read; {_LATER}")


class Rows:
    """What is new in a database, as `Lines` gives what is new in a file. A line's number is its row's."""

    unfinished_line = None
    checked = Position()

    def __init__(self, source: Source, snapshot: Snapshot, state: bytes) -> None:
        after = snapshot.reader.resumes_after(snapshot.connection, state)
        self.resumes = after is not None
        self.position = Position(source.size)
        self._snapshot = snapshot
        self._lines = snapshot.reader.lines(snapshot.connection, state if self.resumes else b"", after or 0)

    def __iter__(self) -> Iterator[Chunk]:
        offset = 0
        for number, line in self._lines:
            self._snapshot.check()
            offset += len(line)
            yield Chunk(line, number, Position(offset))
        self._snapshot.check()


@contextmanager
def open_database(path: str, adapter: str) -> Iterator[Snapshot]:
    """Raises UnreadableError, also while it is read."""
    real = os.path.realpath(path)
    # Even to read, SQLite would make the log and its index. Where they hold nothing, it does without.
    has_log = any((mark := file_mark(real + log)) and mark[1] for log in ("-wal", "-journal"))
    address = f"{Path(real).as_uri()}?mode=ro&{'readonly_shm' if has_log else 'immutable'}=1"
    try:
        with closing(sqlite3.connect(address, _BUSY_SECONDS, uri=True, isolation_level=None)) as connection:
            connection.text_factory = lambda text: text.decode(errors="replace")
            snapshot = Snapshot(connection, adapter, "" if has_log else real)
            connection.execute("BEGIN")
            yield snapshot
    except sqlite3.Error as error:
        if str(error).startswith("no such "):
            cause = (
                f"has tables in a form of {AGENTS[adapter].title}'s that this release does not know ({error})"
            )
        else:
            cause = f"cannot be read now ({error}); {_LATER}"
        raise UnreadableError(cause) from error
