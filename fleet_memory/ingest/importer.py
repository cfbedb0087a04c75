"""Reading changed files into the journal, each by its format."""

from collections.abc import Callable, Iterable, Iterator

from aggregates.sql import Database
from fleet_memory.ingest.discover import Source
from fleet_memory.ingest.lines import Chunk, Lines, Position, UnreadableError, open_lines
from fleet_memory.ingest.native.batch import NativeBatch
from fleet_memory.ingest.sniff import NATIVE, sniff
from fleet_memory.ingest.tally import Tally
from fleet_memory.ingest.transcripts.batch import TranscriptBatch
from fleet_memory.ingest.transcripts.cursors import Cursor, load_cursors
from fleet_memory.ingest.transcripts.reading import read_transcript
from fleet_memory.settings import SourceSettings
from fleet_memory.transcripts.formats import Readers


class Importer:
    def __init__(
        self, db: Database, settings: SourceSettings, now: int, tally: Tally, on_bytes: Callable[[int], None]
    ) -> None:
        self._db = db
        self._now = now
        self._tally = tally
        self._on_bytes = on_bytes
        self._bytes_done = 0
        self._readers = Readers(settings)
        self._native = NativeBatch(db, tally, now)
        self._transcripts = TranscriptBatch(db, tally, now)

    def read(self, sources: list[Source]) -> None:
        cursors = load_cursors(self._db, [source.key for source in sources])
        for source in sources:
            try:
                self._read_file(source, cursors.get(source.key))
            except UnreadableError as error:
                self._tally.refuse_file(source.label, str(error))
            self._bytes_done += source.size
            self._on_bytes(self._bytes_done)
        self._native.admit()
        self._transcripts.admit()

    def _read_file(self, source: Source, cursor: Cursor | None) -> None:
        if cursor:
            with open_lines(source.path) as lines:
                if lines.skip_to(cursor.position):
                    self._read_transcript(source, lines, lines, cursor)
                    return
        with open_lines(source.path) as lines:
            found, chunks = sniff(source, lines)
            if found == NATIVE:
                self._native.add_file(source.label, self._reported(source, chunks))
                self._finish(source, lines)
            elif found:
                self._read_transcript(source, lines, chunks, Cursor(found, Position(), b"", None, ""))
            elif source.claims_json_lines and lines.unfinished_line:
                self._finish(source, lines)
            else:
                self._tally.files_passed_over += 1

    def _read_transcript(self, source: Source, lines: Lines, chunks: Iterable[Chunk], start: Cursor) -> None:
        chunks = self._reported(source, chunks)
        for reading in read_transcript(source, lines, chunks, start, self._readers, self._now):
            self._transcripts.add(reading)
        self._finish(source, lines)

    def _finish(self, source: Source, lines: Lines) -> None:
        self._tally.files_read += 1
        if lines.unfinished_line:
            self._tally.unfinished.append((source.label, lines.unfinished_line))

    def _reported(self, source: Source, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        for chunk in chunks:
            yield chunk
            self._on_bytes(self._bytes_done + min(chunk.end.offset, source.size))
