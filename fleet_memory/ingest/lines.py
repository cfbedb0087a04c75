"""Reading a file that may be compressed, or still growing, in chunks of whole lines."""

import json
import sys
import zlib
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

import msgspec

from fleet_memory.agents.table import AGENTS
from fleet_memory.ingest.discover import STDIN, document_owner
from harness_policy import zstd

MAX_LINE_BYTES = 64 * 2**20
"""A longer line is passed over without being held in memory. Transcripts embed images, hence the size."""

_MAX_DOCUMENT_BYTES = 256 * 2**20
_BLOCK_BYTES = 4 * 2**20
_ALWAYS_CHECKED_BYTES = 2**16


class UnreadableError(Exception):
    """A file, or the rest of one, cannot be read. The message gives the cause; the caller adds the file."""


@dataclass(frozen=True)
class Position:
    """A place in a file, with a fingerprint that shows whether the file is still the same."""

    offset: int = 0
    line: int = 1
    fingerprint: int = 0
    """The CRC of all bytes before `offset`, which tells a file that grew from one that was replaced."""

    def after(self, data: bytes) -> "Position":
        return Position(
            self.offset + len(data), self.line + data.count(b"\n"), zlib.crc32(data, self.fingerprint)
        )


@dataclass(frozen=True)
class Chunk:
    """Some whole lines of a file."""

    data: bytes
    first_line: int
    end: Position
    too_long: bool = False
    """Whether this chunk stands for one line past MAX_LINE_BYTES. It then has no data."""


class Lines:
    """The chunks of one stream. Each is given once: a second loop goes on where the first stopped."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._chunks = self._read()
        self.position = Position()
        self.checked = Position()
        """After `skip_to`: a place from which the next one may begin to check."""
        self.unfinished_line: int | None = None
        """After the last chunk: the number of a half-written last line, which no chunk holds."""

    def __iter__(self) -> Iterator[Chunk]:
        return self._chunks

    def skip_to(self, position: Position, checked: Position | None = None) -> bool:
        """Pass over what was read before. False if the stream no longer begins that way; it is then spent.

        What lies before `checked`, from an earlier opening of the same file, is taken on trust.
        """
        offset = fingerprint = 0
        if checked and 0 < checked.offset <= position.offset - _ALWAYS_CHECKED_BYTES:
            offset, fingerprint = self._stream.seek(checked.offset), checked.fingerprint
        for end in (position.offset - _ALWAYS_CHECKED_BYTES, position.offset):
            self.checked = Position(offset, 0, fingerprint)
            while offset < end and (block := self._stream.read(min(end - offset, _BLOCK_BYTES))):
                offset, fingerprint = offset + len(block), zlib.crc32(block, fingerprint)
        self.position = position
        return (offset, fingerprint) == (position.offset, position.fingerprint)

    def _read(self) -> Iterator[Chunk]:
        rest = b""
        while block := self._stream.read(_BLOCK_BYTES):
            rest += block
            if len(rest) > MAX_LINE_BYTES and rest.find(b"\n", 0, MAX_LINE_BYTES + 1) < 0:
                line = self.position.line
                rest = self._skip_line(rest)
                yield Chunk(b"", line, self.position, too_long=True)
            if cut := rest.rfind(b"\n") + 1:
                yield self._take(rest[:cut])
                rest = rest[cut:]
        if _half_written(rest.removeprefix(BOM_UTF8)):
            self.unfinished_line = self.position.line
        elif rest:
            yield self._take(rest)

    def _skip_line(self, block: bytes) -> bytes:
        while block and b"\n" not in block:
            self.position = self.position.after(block)
            block = self._stream.read(_BLOCK_BYTES)
        line, newline, rest = block.partition(b"\n")
        self.position = self.position.after(line + newline)
        return rest

    def _take(self, data: bytes) -> Chunk:
        start, self.position = self.position, self.position.after(data)
        # Files that were joined with `cat` have a byte-order mark on later lines too.
        if BOM_UTF8[:1] in data:
            data = data.removeprefix(BOM_UTF8).replace(b"\n" + BOM_UTF8, b"\n")
        return Chunk(data, start.line, self.position)


@contextmanager
def open_lines(path: str) -> Iterator[Lines]:
    """Open a file, a pipe or STDIN, compressed with zstd or not. An agent's document is given as lines."""
    try:
        with ExitStack() as stack:
            stream: BinaryIO = (
                sys.stdin.buffer if path == STDIN else stack.enter_context(Path(path).open("rb"))
            )
            if stream.peek(4).startswith(zstd.MAGIC):  # type: ignore[attr-defined]
                stream = zstd.GrowingZstdFile(stream)  # type: ignore[assignment]
            yield Lines(_as_lines(stream, agent) if (agent := document_owner(path)) else stream)
    except OSError as error:
        raise UnreadableError(f"cannot be read: {error.strerror or error}") from error
    except zstd.ZstdError as error:
        raise UnreadableError(f"is damaged: {error}") from error


def _as_lines(document: BinaryIO, agent: str) -> BinaryIO:
    data = document.read(_MAX_DOCUMENT_BYTES + 1)
    if len(data) > _MAX_DOCUMENT_BYTES:
        raise UnreadableError(f"is larger than {_MAX_DOCUMENT_BYTES >> 20} MiB, the limit for one document")
    try:
        lines = AGENTS[agent].document_lines(json.loads(data)) if data.strip() else ()
        return BytesIO("".join(f"{json.dumps(line)}\n" for line in lines).encode())
    except (ValueError, RecursionError) as error:
        raise UnreadableError(f"is no whole session ({error}); it is read again when it changes") from error


def _half_written(tail: bytes) -> bool:
    """Whether more bytes could still turn `tail`, which no newline ends, into a JSON object."""
    text = tail.strip()
    if not text.startswith(b"{"):
        return False
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except (ValueError, RecursionError) as error:
        return "truncated" in str(error) or not text.endswith(b"}")
    return False
