"""Reading the last few lines of transcripts while their agent waits."""

import logging
import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from fleet_memory.agents.formats import Readers
from fleet_memory.agents.table import AGENTS
from fleet_memory.ingest.discover import Source, file_source
from fleet_memory.ingest.lines import Position
from fleet_memory.ingest.opening import Cursor, load_cursors, open_source
from fleet_memory.ingest.transcripts.reading import Reading, read_transcript
from fleet_memory.settings import SourceSettings
from harness_policy.store.sql import Database

_log = logging.getLogger(__name__)

SHORT_BYTES = 2**20
"""So much of a file takes some hundredths of a second to read."""


@dataclass
class Latest:
    """What some transcripts hold beyond their cursors."""

    readings: list[Reading] = field(default_factory=list)
    long: list[Path] = field(default_factory=list)
    """Those with too much to read now."""
    state: bytes | None = None
    """That of the last file's reader, as far as it was read."""


class LatestReader:
    """Remembers folders, commands and files for as long as it lives. Any thread may use it."""

    def __init__(self, settings: SourceSettings) -> None:
        self.readers = Readers(replace(settings, repo_aliases={}))  # `[repos]` is applied on admission.
        self._settled: dict[Path, str] = {}
        self._checked: dict[tuple[bytes, str], Position] = {}

    def changed(self, paths: Iterable[Path]) -> list[Path]:
        """Leaves out those that were found to be stored to their end."""
        return [path for path in paths if (now := _source(path)) and self._settled.get(path) != now.stamp]

    def read(self, db: Database, paths: Iterable[Path], now: int) -> Latest:
        """It stores nothing. A file that cannot be read is no reason to leave a call unchecked."""
        latest, sources = Latest(), {path: source for path in paths if (source := _source(path))}
        cursors = load_cursors(db, [source.key for source in sources.values()]) if sources else {}
        for path, source in sources.items():
            cursor = cursors.get(source.key)
            if cursor and cursor.stamp == source.stamp:
                self._settled[path] = source.stamp
            elif (readings := self._read(source, cursor, now)) is None:
                latest.long.append(path)
            elif readings:
                latest.readings += readings
                cursor = readings[-1].cursor
            if cursor and cursor.adapter in AGENTS:
                latest.state = cursor.state
        return latest

    def _read(self, source: Source, cursor: Cursor | None, now: int) -> list[Reading] | None:
        file = source.key, source.stamp.partition(":")[0]
        try:
            with open_source(source, cursor, self._checked.get(file)) as opened:
                if not opened.start or opened.start.adapter not in AGENTS:
                    return []
                self._checked[file] = opened.lines.checked
                if source.size - opened.start.position.offset > SHORT_BYTES:
                    return None
                return list(read_transcript(opened, self.readers, now))
        except Exception as error:
            cause = type(error).__name__
            _log.warning("a hook's transcript cannot be read", extra={"file": source.path, "cause": cause})
            return []


def stamps_of(paths: Iterable[Path]) -> list[str]:
    """They change when one of the transcripts does."""
    return [source.stamp for path in paths if (source := _source(path))]


def _source(path: Path) -> Source | None:
    try:
        return file_source(str(path), os.path.realpath(path), path.stat(), named=True)
    except OSError:
        return None
