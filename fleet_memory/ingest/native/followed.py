"""Reading on in a followed file of native events, a short turn at a time."""

from dataclasses import replace
from functools import partial

import msgspec

from aggregates.admission import admitting
from aggregates.sql import Database, scalar
from fleet_memory.ingest.backlog import note_backlog
from fleet_memory.ingest.lines import Position
from fleet_memory.ingest.native.batch import NativeBatch
from fleet_memory.ingest.opening import Cursor, Opened
from fleet_memory.ingest.sniff import NATIVE
from fleet_memory.ingest.tally import Tally
from fleet_memory.ingest.transcripts.cursors import save_cursors

# Identical lines have one time, so they stand close together.
_LATEST_ANONYMOUS = """SELECT to_json(coalesce(list(id), [])) FROM (
    SELECT id FROM (SELECT id, rowid AS place FROM native_anonymous ORDER BY place DESC LIMIT 1000)
    ORDER BY place)"""
_HISTORY = 'SELECT "session", at_us FROM native_events WHERE at_us <= $until'


def follow_events(db: Database, opened: Opened, tally: Tally, now: int, history_until: int) -> None:
    """The cursor's state is the ids of the latest lines that gave none, so that their copies stay apart."""
    source, batch = opened.source, NativeBatch(db, tally, now)
    cursor = opened.start or Cursor(NATIVE, Position(), b"[]", None, "")

    def note(position: Position) -> None:
        nonlocal cursor
        note_backlog(db, _HISTORY, now, {"until": history_until})
        cursor = Cursor(NATIVE, position, scalar(db, _LATEST_ANONYMOUS).encode(), None, "")
        save_cursors(db, {source.key: cursor})

    batch.resume_file(source.label, msgspec.json.decode(cursor.state))
    for chunk in opened.chunks:
        batch.add_chunk(chunk)
        batch.admit(partial(note, chunk.end))
    if not opened.lines.unfinished_line:
        with admitting(db):
            save_cursors(db, {source.key: replace(cursor, stamp=source.stamp)})
