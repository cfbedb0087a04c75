"""Telling a file's format, opening it at its cursor, and storing cursors."""

import re
import time
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from itertools import chain, islice

import msgspec

from aggregates.schema import KIND_OF_TYPE
from fleet_memory.agents.formats import adapter_of
from fleet_memory.agents.table import agent_titles
from fleet_memory.ingest.databases import Rows, open_database
from fleet_memory.ingest.discover import Source, document_owner
from fleet_memory.ingest.lines import Chunk, Lines, Position, UnreadableError, open_lines
from harness_policy.store.sql import Database, run

NATIVE = "native"

UNKNOWN_FORMAT = (
    'is in no known format: expected JSON Lines, either events with "type" and "at" '
    f"or a {agent_titles('or')} transcript, or Harness's ledger or telemetry"
)

_LINES_TRIED = 1000
_CHUNKS_TRIED = 3
_COMMIT_NS = 10**9
_ARRAY_START = re.compile(rb"\s*\[\s*\{")

_KEYS = """SELECT from_base64(unnest(json_transform($keys, '["VARCHAR"]')))"""


class _Head(msgspec.Struct):
    type: object = None
    at: object = None


def _sniff(source: Source, lines: Lines) -> tuple[str | None, Iterator[Chunk]]:
    """NATIVE, an adapter's name, or None for a file to pass over; and all of the file's chunks.

    Raises UnreadableError where passing the file over would lose what the user meant to import.
    """
    if agent := document_owner(source.path):
        return agent, iter(lines)
    head: list[Chunk] = []
    found = None
    for chunk in islice(lines, _CHUNKS_TRIED):
        head.append(chunk)
        if not source.claims_json_lines and not head[0].data.lstrip().startswith(b"{"):
            break
        if _ARRAY_START.match(head[0].data):
            break  # Its last element may stand alone on a line, and pass for an event.
        if found := _format_of(chunk.data, source):
            break
    if found is None and source.claims_json_lines:
        _refuse_foreign(b"".join(chunk.data for chunk in head).strip(), source.named)
        found = NATIVE if source.named and any(chunk.too_long for chunk in head) else None
    return found, chain(head, lines)


def _format_of(data: bytes, source: Source) -> str | None:
    """The first line that is plainly of one format decides. Failing that, faulty events still count."""
    resembles_events = False
    for line in islice(filter(bytes.strip, BytesIO(data)), _LINES_TRIED):
        try:
            head = msgspec.json.decode(line, type=_Head)
        except (ValueError, RecursionError):
            continue
        if adapter := adapter_of(line):
            return adapter
        known_type = isinstance(head.type, str) and head.type in KIND_OF_TYPE
        if known_type and head.at is not None:
            return NATIVE
        resembles_events |= source.named and (known_type or head.at is not None)
        resembles_events |= known_type and source.would_be_missed
    return NATIVE if resembles_events else None


def _refuse_foreign(text: bytes, named: bool) -> None:
    if text.startswith((BOM_UTF16_LE, BOM_UTF16_BE, b"{\0", b"\0{")):
        raise UnreadableError("is UTF-16; save it as UTF-8")
    if text.startswith(b"\x1f\x8b"):
        raise UnreadableError("is compressed with gzip; use `gunzip -c FILE | harness ingest -`")
    if text.startswith(b"SQLite format 3\0"):
        raise UnreadableError("is a SQLite database; if it is an agent's, give it the name that it had")
    if _ARRAY_START.match(text):
        raise UnreadableError("is a JSON array; write one object on each line, as `jq -c '.[]'` does")
    if text.startswith((b"{\n", b"{\r")):
        raise UnreadableError("is JSON spread over lines; write one object on each line, as `jq -c .` does")
    if b"}\r{" in text:
        raise UnreadableError("ends its lines with a bare CR; save it with LF or CRLF")
    if text and named:
        raise UnreadableError(UNKNOWN_FORMAT)


@dataclass(frozen=True)
class Cursor:
    """How far a file has been read, and its reader's state there."""

    adapter: str
    position: Position
    state: bytes
    deadline: int | None
    stamp: str
    """The file's stamp if it was read to its end, else empty."""


@dataclass(frozen=True)
class Opened:
    """An open file, at the place where reading goes on."""

    source: Source
    lines: Lines | Rows
    chunks: Iterable[Chunk]
    """What is left to read."""
    native: bool = False
    start: Cursor | None = None
    """An event file has one only if it is followed, and has been read before."""
    may_lag: bool = False
    """A commit changes a database's stamp a moment before it can be read, so a fresh one proves nothing."""


@contextmanager
def open_source(source: Source, cursor: Cursor | None, checked: Position | None = None) -> Iterator[Opened]:
    """Raises UnreadableError, also while the chunks are read. `checked` is as for `Lines.skip_to`."""
    if source.database:
        may_lag = abs(time.time_ns() - source.mark[2]) < _COMMIT_NS
        with open_database(source.path, source.database) as snapshot:
            rows = Rows(source, snapshot, cursor.state if cursor else b"")
            top = Cursor(source.database, Position(), b"", None, "")
            yield Opened(source, rows, rows, start=cursor if rows.resumes else top, may_lag=may_lag)
        return
    if cursor:
        with open_lines(source.path) as lines:
            if lines.skip_to(cursor.position, checked):
                yield Opened(source, lines, lines, cursor.adapter == NATIVE, cursor)
                return
    with open_lines(source.path) as lines:
        found, chunks = _sniff(source, lines)
        if found and found != NATIVE:
            yield Opened(source, lines, chunks, start=Cursor(found, Position(), b"", None, ""))
        else:
            yield Opened(source, lines, chunks, native=found == NATIVE)


def load_cursors(db: Database, keys: list[bytes]) -> dict[bytes, Cursor]:
    chosen, values = _chosen(keys)
    rows = run(
        db,
        f"""SELECT file, adapter, "offset", line, fingerprint, state, deadline_us, stamp
            FROM transcript_cursors WHERE NOT outdated AND {chosen}""",
        values,
    )
    return {row[0]: Cursor(row[1], Position(*row[2:5]), *row[5:]) for row in rows.fetchall()}


def save_cursors(db: Database, cursors: Mapping[bytes, Cursor]) -> None:
    """Call this in the transaction that admits what the cursors cover."""
    rows = [
        (
            key,
            c.stamp,
            c.position.offset,
            c.position.line,
            c.position.fingerprint,
            c.adapter,
            c.state,
            c.deadline,
        )
        for key, c in cursors.items()
    ]
    chosen, values = _chosen(list(cursors))
    run(db, f"DELETE FROM transcript_cursors WHERE {chosen}", values)
    run(
        db,
        """INSERT INTO transcript_cursors
           SELECT from_base64(c[1]), c[2], c[3], c[4], c[5], c[6], from_base64(c[7]), c[8], false
           FROM unnest(json_transform($rows, '[["VARCHAR"]]')) AS cursors (c)""",
        {"rows": _json(rows)},
    )


def _chosen(keys: list[bytes]) -> tuple[str, dict[str, object]]:
    """A condition on a cursor, and its values. A hook mostly asks for one, which needs no join."""
    if len(keys) == 1:
        return "file = $key", {"key": keys[0]}
    return f"file IN ({_KEYS})", {"keys": _json(keys)}


def _json(values: object) -> str:
    """One JSON text binds far faster than a Python list. Bytes become base64."""
    return msgspec.json.encode(values).decode()
