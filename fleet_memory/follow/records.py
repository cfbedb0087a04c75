"""What the store keeps about following."""

import os
from dataclasses import dataclass

from aggregates.sql import Database, run
from fleet_memory.follow.source import Progress
from fleet_memory.ingest.transcripts.cursors import load_cursors


@dataclass(frozen=True)
class SourceActivity:
    path: str
    since: int | None = None
    """When the service began to follow it. None if it has not."""
    gave: int | None = None
    """When it last gave an event, to within a minute."""
    files: int = 0
    faults: tuple[str, ...] = ()
    """What cannot be listed, and the latest files and lines that could not be read in the last day."""


def load_activity(db: Database) -> dict[str, SourceActivity]:
    return {
        os.fsdecode(path): SourceActivity(os.fsdecode(path), since, gave, files, tuple(faults))
        for path, since, gave, files, faults in db.execute("FROM followed_sources").fetchall()
    }


def save_activity(db: Database, sources: list[SourceActivity]) -> None:
    """Call it inside `admitting`. A path that is left out is forgotten."""
    db.execute("DELETE FROM followed_sources")
    for each in sources:
        faults = [fault.encode(errors="replace").decode() for fault in each.faults]
        row = [os.fsencode(each.path), each.since, each.gave, each.files, faults]
        db.execute("INSERT INTO followed_sources VALUES (?, ?, ?, ?, ?)", row)


def all_progress(db: Database) -> dict[bytes, Progress]:
    rows = run(db, 'SELECT file, stamp, "offset", deadline_us FROM transcript_cursors WHERE NOT outdated')
    return {key: Progress(*rest) for key, *rest in rows.fetchall()}


def progress_of(db: Database, keys: list[bytes]) -> dict[bytes, Progress]:
    return {
        key: Progress(cursor.stamp, cursor.position.offset, cursor.deadline)
        for key, cursor in load_cursors(db, keys).items()
    }
