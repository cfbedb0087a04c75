"""Bringing what earlier ingests stored in line with today's settings."""

import json
import os
from collections.abc import Collection
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from aggregates.admission import admitting
from aggregates.pruning import note_reading_again, pruning
from aggregates.schema import MAX_STRING_BYTES
from fleet_memory.derive.admit import begin_edition, map_repos
from fleet_memory.derive.locations import file_key, lines_of
from fleet_memory.derive.lookups import repo_aliases, stored_readers
from fleet_memory.ingest.discover import Source, file_source
from fleet_memory.ingest.lines import Position
from fleet_memory.ingest.tally import IngestTally
from fleet_memory.settings import SourceSettings
from harness_policy.store.sql import Database, run

READERS_VERSION = 3
"""Raise this when the readers or the classifier give other events for the same lines.

The next ingest then reads every transcript again. A release that stops giving a mark, or changes
an id, must also delete the old observations in a migration: a new reading replaces by id.
"""

_PRICES_VERSION = version("genai-prices")
_OUTDATE = "UPDATE transcript_cursors SET outdated = true WHERE adapter <> 'native'"


def apply_source_settings(db: Database, settings: SourceSettings, tally: IngestTally) -> None:
    """Apply a changed `[repos]`, and mark all transcripts as outdated if they now read otherwise."""
    readers = json.dumps(
        [READERS_VERSION, sorted(set(settings.verify_commands)), _PRICES_VERSION, settings.commands]
    )
    aliases = {
        key: repo.encode()[:MAX_STRING_BYTES].decode(errors="ignore")
        for key, repo in settings.repo_aliases.items()
    }
    stored_aliases = repo_aliases(db)
    outdated = stored_readers(db) != readers
    if not outdated and aliases == stored_aliases:
        return
    with admitting(db):
        if aliases != stored_aliases:
            tally.remapped = map_repos(db, aliases)
        if outdated:
            begin_edition(db, readers)
            db.execute(_OUTDATE)


def recover_pruned(db: Database, oldest_kept: int, tally: IngestTally) -> None:
    """Mark all transcripts as outdated if the retention now reaches back into what was pruned."""
    pruned_before = pruning(db).unread_before
    if pruned_before > max(oldest_kept, 0):
        tally.recovering = True
        with admitting(db):
            note_reading_again(db)
            db.execute(_OUTDATE)
    elif pruned_before:
        tally.pruned_before = pruned_before


def forget_gone_files(db: Database, before: int) -> None:
    """Drop the cursors of deleted files that were last written before that time, or never read to the end."""
    query = """SELECT file FROM transcript_cursors
               WHERE coalesce(try_cast(split_part(stamp, ':', 3) AS BIGINT) // 1000, 0) < $before"""
    if gone := [key for (key,) in run(db, query, {"before": before}).fetchall() if not _still_there(key)]:
        with admitting(db):
            db.execute("DELETE FROM transcript_cursors WHERE file IN (SELECT unnest(?))", [gone])


def outdated_sources(db: Database, found: list[Source], tally: IngestTally) -> list[Source]:
    """The transcripts to read again that are not among those `found`."""
    keys = {key for (key,) in db.execute("SELECT file FROM transcript_cursors WHERE outdated").fetchall()}
    others = [_still_there(key) for key in sorted(keys - {source.key for source in found})]
    tally.files_gone = others.count(None)
    tally.files_read_again = len(keys) - tally.files_gone
    return [source for source in others if source]


def forget_outdated(db: Database) -> None:
    """Call this once all were tried. One that turns up later has no cursor, and so is read from the top."""
    db.execute("DELETE FROM transcript_cursors WHERE outdated")


def _still_there(key: bytes) -> Source | None:
    for path in (os.fsdecode(key), os.fsdecode(key) + ".zst"):
        try:
            if Path(path).is_file():
                return file_source(path, path, Path(path).stat(), named=False)
        except OSError:
            continue
    return None


def transcripts_read_by(db: Database, adapter: str) -> list[Path]:
    rows = db.execute("SELECT file FROM transcript_cursors WHERE adapter = ?", [adapter]).fetchall()
    return [Path(os.fsdecode(file)) for (file,) in rows]


def transcript_of(db: Database, session: str) -> Path | None:
    query = "SELECT file FROM transcript_cursors WHERE ends_with(file::VARCHAR, ? || '.jsonl') LIMIT 1"
    return next((Path(os.fsdecode(file)) for (file,) in db.execute(query, [session]).fetchall()), None)


class Location(NamedTuple):
    """A line of a transcript, counted from 1."""

    path: Path
    line: int


def locations_of(db: Database, event_ids: Collection[str]) -> dict[str, Location]:
    """For those of the events that were read from a file. It may have been compressed or deleted since."""
    lines = lines_of(db, event_ids)
    files = {file_key(key): key for (key,) in db.execute("SELECT file FROM transcript_cursors").fetchall()}
    return {
        event_id: Location(Path(source.path if (source := _still_there(file)) else os.fsdecode(file)), line)
        for event_id, (key, line) in lines.items()
        if (file := files.get(key))
    }


def cursor_of(db: Database, path: Path) -> tuple[str, Position] | None:
    """The format of a `Location`'s file, and how far it has been read."""
    query = 'SELECT adapter, "offset", line, fingerprint FROM transcript_cursors WHERE file = ?'
    rows = db.execute(query, [os.fsencode(path).removesuffix(b".zst")]).fetchall()
    return next(((adapter, Position(*position)) for adapter, *position in rows), None)
