"""Reading what is new in one transcript. Nothing here touches the store."""

import ctypes
import os
import struct
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import Path

from fleet_memory.agents.formats import Readers
from fleet_memory.agents.observation import BadLineError, ReadBatch, Reader
from fleet_memory.derive.locations import file_key
from fleet_memory.ingest.discover import Source
from fleet_memory.ingest.lines import MAX_LINE_BYTES, Chunk, Position
from fleet_memory.ingest.opening import Cursor, Opened
from harness_policy.times import SECOND

_READING_BYTES = 16 * 2**20
_LIBC = ctypes.CDLL(None)
_AT_FDCWD, _STATX_BTIME, _BTIME_OFFSET = -100, 0x800, 80
_TOO_LONG = f"the line is longer than {MAX_LINE_BYTES >> 20} MiB, the limit for a transcript"


@dataclass
class Reading:
    """What a part of a transcript held, and the cursor that stands after it."""

    source: Source
    read_batch: ReadBatch
    cursor: Cursor
    bad_lines: list[tuple[int, str]]
    from_top: bool
    """Whether this pass over the file began at its first line."""


def read_transcript(opened: Opened, readers: Readers, now: int) -> Iterator[Reading]:
    """Read an opened transcript to its end, in stretches of bounded size."""
    source, lines, start = opened.source, opened.lines, opened.start
    assert start is not None
    reader = readers.open(start.adapter, Path(source.path.removesuffix(".zst")), start.state or None)
    bad_lines: list[tuple[int, str]] = []
    handed_over, born = 0 if source.database else start.position.offset, _born(source.path)
    key = file_key(source.key)

    def reading(position: Position, clock: int, stamp: str) -> Reading:
        read_batch = reader.drain(clock)
        for seen in read_batch.observations:
            seen.file_born_us, seen.file_key = born, key
        cursor = Cursor(start.adapter, position, reader.state(), reader.deadline(), stamp)
        return Reading(source, read_batch, cursor, bad_lines, not start.position.offset)

    for chunk in opened.chunks:
        bad_lines += _feed(reader, chunk)
        if chunk.end.offset - handed_over >= _READING_BYTES:
            # The time is withheld, since an open call may get its result further down.
            yield reading(chunk.end, 0, "")
            bad_lines, handed_over = [], chunk.end.offset
    # A file with a half-written line is left unstamped, so that every ingest says that the line waits.
    last = reading(lines.position, now, "" if lines.unfinished_line else source.stamp)
    if opened.may_lag:
        last.cursor = replace(last.cursor, stamp="", deadline=now + SECOND)
    yield last


def _born(path: str) -> int:
    """When the file was made, or 0 where the file system does not say. Python has no `statx`."""
    if sys.platform == "darwin":
        return int(Path(path).stat().st_birthtime * 1e6)
    status = ctypes.create_string_buffer(256)
    _LIBC.statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, status)
    seconds, nanoseconds = struct.unpack_from("qI", status, _BTIME_OFFSET)
    return int(seconds * 10**6 + nanoseconds // 1000)


def _feed(reader: Reader, chunk: Chunk) -> list[tuple[int, str]]:
    bad_lines = [(chunk.first_line, _TOO_LONG)] if chunk.too_long else []
    for number, line in enumerate(BytesIO(chunk.data), chunk.first_line):
        if not line.isspace():
            try:
                reader.feed(line, number)
            except BadLineError as error:
                bad_lines.append((number, str(error)))
    return bad_lines
