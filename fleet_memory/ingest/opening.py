"""Opening a file where reading should go on: at its cursor if that still fits, else at the top."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from fleet_memory.ingest.discover import Source
from fleet_memory.ingest.lines import Chunk, Lines, Position, open_lines
from fleet_memory.ingest.sniff import NATIVE, sniff


@dataclass(frozen=True)
class Cursor:
    adapter: str
    position: Position
    state: bytes
    deadline: int | None
    stamp: str
    """The file's stamp if it was read to its end, else empty."""


@dataclass(frozen=True)
class Opened:
    source: Source
    lines: Lines
    chunks: Iterable[Chunk]
    """What is left to read."""
    native: bool = False
    start: Cursor | None = None
    """An event file has one only if it is followed, and has been read before."""


@contextmanager
def open_source(source: Source, cursor: Cursor | None) -> Iterator[Opened]:
    """Raises UnreadableError, also while the chunks are read."""
    if cursor:
        with open_lines(source.path) as lines:
            if lines.skip_to(cursor.position):
                yield Opened(source, lines, lines, cursor.adapter == NATIVE, cursor)
                return
    with open_lines(source.path) as lines:
        found, chunks = sniff(source, lines)
        if found and found != NATIVE:
            yield Opened(source, lines, chunks, start=Cursor(found, Position(), b"", None, ""))
        else:
            yield Opened(source, lines, chunks, native=found == NATIVE)
