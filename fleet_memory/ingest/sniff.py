"""Telling a file's format from its content."""

import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterator
from io import BytesIO
from itertools import chain, islice

import msgspec

from aggregates.schema import KIND_OF_TYPE
from fleet_memory.ingest.discover import Source
from fleet_memory.ingest.lines import Chunk, Lines, UnreadableError
from fleet_memory.transcripts.formats import adapter_of

NATIVE = "native"

UNKNOWN_FORMAT = (
    'is in no known format: expected JSON Lines, either events with "type" and "at" '
    "or a Claude Code or Codex transcript, or Harness's ledger or telemetry"
)

_LINES_TRIED = 1000
_CHUNKS_TRIED = 3
_ARRAY_START = re.compile(rb"\s*\[\s*\{")


class _Head(msgspec.Struct):
    type: object = None
    at: object = None


def sniff(source: Source, lines: Lines) -> tuple[str | None, Iterator[Chunk]]:
    """NATIVE, an adapter's name, or None for a file to pass over; and all of the file's chunks.

    Raises UnreadableError where passing the file over would lose what the user meant to import.
    """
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
    if _ARRAY_START.match(text):
        raise UnreadableError("is a JSON array; write one object on each line, as `jq -c '.[]'` does")
    if text.startswith((b"{\n", b"{\r")):
        raise UnreadableError("is JSON spread over lines; write one object on each line, as `jq -c .` does")
    if b"}\r{" in text:
        raise UnreadableError("ends its lines with a bare CR; save it with LF or CRLF")
    if text and named:
        raise UnreadableError(UNKNOWN_FORMAT)
