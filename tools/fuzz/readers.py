"""Checks of the readers of agents' and Harness's files, without a store."""

import json
import sqlite3
from collections.abc import Iterable
from contextlib import closing, suppress
from io import BytesIO
from pathlib import Path
from typing import Any

from fleet_memory.agents.formats import Readers, adapter_of
from fleet_memory.agents.observation import BadLineError, Observation, ReadBatch
from fleet_memory.agents.table import AGENTS
from fleet_memory.ingest.lines import UnreadableError, open_lines
from fleet_memory.settings import SourceSettings
from tools.fuzz.calls import check_limits
from tools.fuzz.scratch import Scratch

READERS = Readers(SourceSettings())
_PATH = Path("/w/app/.crush/session")
_LATER = 2**62

_Lines = Iterable[tuple[int, bytes]]


def transcript(adapter: str, data: bytes, scratch: Scratch) -> bool:
    lines = _lines(data)
    for _, line in lines:
        adapter_of(line)
        with suppress(ValueError, RecursionError):
            AGENTS[adapter].model_in(record := json.loads(line)), AGENTS[adapter].version_in(record)
    return _check_reading(adapter, lines)


def any_transcript(data: bytes, scratch: Scratch) -> bool:
    """By the reader that its lines call for."""
    lines = _lines(data)
    adapter = next(filter(None, (adapter_of(line) for _, line in lines)), None)
    return adapter is not None and bool(_observe(adapter, lines, resume=False))


def gemini_document(data: bytes, scratch: Scratch) -> bool:
    try:
        with open_lines(str(scratch.file("chats/session-1.json", data))) as chunks:
            lines = b"".join(chunk.data for chunk in chunks)
    except UnreadableError:
        return False
    return _check_reading("gemini-cli", _lines(lines))


def database(adapter: str, schema: str, data: bytes, scratch: Scratch) -> bool:
    """It is read after each write, and then whole. No row stops the reading, and none is read twice."""
    kind: Any = AGENTS[adapter].reader()
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript(schema)
        state = b""

        def new_lines() -> list[tuple[int, bytes]]:
            after = kind.resumes_after(connection, state)
            return list(kind.lines(connection, b"" if after is None else state, after or 0))

        for _, write in _lines(data):
            if _has_written(connection, write):
                reader = READERS.open(adapter, _PATH, state or None)
                for number, line in new_lines():
                    with suppress(BadLineError):
                        reader.feed(line, number)
                for seen in reader.drain(0).observations:
                    check_limits(seen)
                state = reader.state()
        assert not _observe(adapter, new_lines(), resume=False)
        return _check_reading(adapter, list(kind.lines(connection, b"", 0)))


def harness_file(adapter: str, data: bytes, scratch: Scratch) -> bool:
    """Each line is read, skipped or rejected."""
    reader, is_read = READERS.open(adapter, _PATH, None), False
    for _, line in _lines(data):
        with suppress(BadLineError):
            reader.feed(line)
            assert reader.drain(0) != ReadBatch()
            is_read = True
        reader.drain(0)
    return is_read


def _has_written(connection: sqlite3.Connection, write: bytes) -> bool:
    try:
        row = {**json.loads(write)}
        table, names = row.pop("table"), ", ".join(row)
        values = [json.dumps(each) if isinstance(each, dict | list) else each for each in row.values()]
        if (
            table not in ("session", "sessions", "message", "messages", "part")
            or not "".join(row).isidentifier()
        ):
            return False
        marks = ", ".join("?" * len(row))
        connection.execute(
            f"INSERT INTO {table} ({names}) VALUES ({marks}) ON CONFLICT DO UPDATE SET ({names}) = ({marks})",
            values * 2,
        )
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError, sqlite3.Error):
        return False
    return True


def _check_reading(adapter: str, lines: _Lines) -> bool:
    """Stopping after each line and going on from the saved state changes nothing."""
    whole = _observe(adapter, lines, resume=False)
    assert whole == _observe(adapter, lines, resume=True)
    for seen in whole:
        check_limits(seen)
    for _, line in lines:
        with suppress(BadLineError):
            list(AGENTS[adapter].remarks_in(line.partition(b"\t")[2] if AGENTS[adapter].database else line))
    return bool(whole)


def _observe(adapter: str, lines: _Lines, resume: bool) -> list[Observation]:
    reader, observations = READERS.open(adapter, _PATH, None), []
    for number, line in lines:
        with suppress(BadLineError):
            reader.feed(line, number)
        if resume:
            observations += reader.drain(0).observations
            reader = READERS.open(adapter, _PATH, reader.state())
    return observations + reader.drain(_LATER).observations


def _lines(data: bytes) -> list[tuple[int, bytes]]:
    return [(number, line) for number, line in enumerate(BytesIO(data), 1) if line.strip()]
