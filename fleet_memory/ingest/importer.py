"""Reading changed files into the journal, each by its format."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import islice

from aggregates.admission import LiveCursor
from fleet_memory.agents.formats import Readers
from fleet_memory.derive.admit import IdBloomFilter
from fleet_memory.ingest.discover import HistoryUntil, Source
from fleet_memory.ingest.lines import Chunk, UnreadableError
from fleet_memory.ingest.native.batch import NativeBatch, follow_events
from fleet_memory.ingest.opening import NATIVE, UNKNOWN_FORMAT, Cursor, load_cursors, open_source
from fleet_memory.ingest.tally import IngestTally
from fleet_memory.ingest.transcripts.batch import TranscriptBatch
from fleet_memory.ingest.transcripts.reading import Reading, read_transcript
from fleet_memory.ingest.transcripts.workers import read_ahead
from fleet_memory.settings import SourceSettings
from harness_policy.store.sql import Database


class Importer:
    """Reads files, and hands each to the batch for its format."""

    def __init__(
        self,
        db: Database,
        settings: SourceSettings,
        now: int,
        tally: IngestTally,
        on_bytes: Callable[[int], None],
        history_until: HistoryUntil | None = None,
        id_filter: IdBloomFilter | None = None,
    ) -> None:
        """A follower gives the last two. It also goes on in event files where it stopped."""
        self._history_until = history_until
        self._db = db
        # `[repos]` is applied on admission, so that it can change without the transcripts.
        self._settings = replace(settings, repo_aliases={})
        self._now = now
        self._tally = tally
        self._on_bytes = on_bytes
        self._bytes_done = 0
        self._readers = Readers(self._settings)
        self._native = NativeBatch(db, tally, now, settings.commands)
        self._transcripts = TranscriptBatch(db, tally, now, settings.repo_aliases, id_filter)

    def read(self, sources: list[Source]) -> None:
        cursors = load_cursors(self._db, [source.key for source in sources])
        if not self._history_until:
            cursors = {key: cursor for key, cursor in cursors.items() if cursor.adapter != NATIVE}
        jobs = [(source, cursors.get(source.key)) for source in sources]
        in_service = isinstance(self._db, LiveCursor)
        with closing(read_ahead(jobs, self._settings, self._now, in_service=in_service)) as outcomes:
            for (source, cursor), outcome in zip(jobs, outcomes, strict=True):
                if outcome:
                    for reading in outcome.readings:
                        self._add(reading)
                    self._finish(source, outcome.unfinished_line)
                else:
                    self._read_file(source, cursor)
                self._bytes_done += source.size
                self._on_bytes(self._bytes_done)
        self._native.admit()
        self._transcripts.finish()

    def _read_file(self, source: Source, cursor: Cursor | None) -> None:
        try:
            with open_source(source, cursor) as opened:
                opened = replace(opened, chunks=self._reported(source, opened.chunks))
                if opened.native and self._history_until:
                    until = self._history_until(source, opened.start is None)
                    follow_events(self._db, opened, self._tally, self._now, until, self._settings.commands)
                elif opened.native:
                    self._native.add_file(source.label, opened.chunks)
                elif opened.start:
                    for reading in read_transcript(opened, self._readers, self._now):
                        self._add(reading)
                elif not (source.claims_json_lines and opened.lines.unfinished_line == 1):
                    blank = not any(chunk.data.strip() for chunk in islice(opened.chunks, 1))
                    self._tally.pass_over(source, "is empty" if blank else UNKNOWN_FORMAT)
                    return
                self._finish(source, opened.lines.unfinished_line)
        except UnreadableError as error:
            self._tally.refuse_file(source.label, str(error))

    def _add(self, reading: Reading) -> None:
        until = self._history_until(reading.source, reading.from_top) if self._history_until else 0
        self._transcripts.add(reading, until)
        if self._transcripts.is_full:
            self._transcripts.admit()

    def _finish(self, source: Source, unfinished_line: int | None) -> None:
        self._tally.files_read += 1
        if unfinished_line and not source.key:
            cause = "the input ends in the middle of this line; send the whole line again"
            self._tally.reject_line(source.label, unfinished_line, cause)
        elif unfinished_line:
            self._tally.unfinished.append((source.label, unfinished_line))

    def _reported(self, source: Source, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        for chunk in chunks:
            yield chunk
            self._on_bytes(self._bytes_done + min(chunk.end.offset, source.size))
