"""Taking all command text out of the tables that hold it."""

from collections.abc import Iterator

import msgspec

from harness_policy.store.sql import Database, scalar, transaction

_TABLES = ("journal", "superseded", "held_events", "observations")
_HAS_TEXT = "len(commands) + len(args) > 0"


def holds_text(db: Database) -> bool:
    """Also if an erasure was cut short."""
    tests = [f"EXISTS (FROM {table} WHERE {_HAS_TEXT})" for table in _TABLES]
    in_rows = scalar(db, f"SELECT text_in_free_blocks OR {' OR '.join(tests)} FROM pruning")
    return bool(in_rows) or any(_states_without_text(db))


def erase_rows(db: Database) -> None:
    """The file still holds the old bytes. Replace it with a copy, and call `note_file_clean` on that."""
    with transaction(db):
        latest = (f"(SELECT max(time_us) FROM {table} WHERE {_HAS_TEXT})" for table in _TABLES[:2])
        db.execute(f"""UPDATE pruning SET text_in_free_blocks = true,
                           text_erased_us = greatest(text_erased_us, {", ".join(latest)})""")
        for table in _TABLES:
            db.execute(f"UPDATE {table} SET commands = [], args = [] WHERE {_HAS_TEXT}")
        for file, state in list(_states_without_text(db)):
            db.execute("UPDATE transcript_cursors SET state = ? WHERE file = ?", [state, file])
        # So the transcripts are read again, even if text is turned back on before the next ingest.
        db.execute("UPDATE reading SET readers = ''")


def note_file_clean(db: Database) -> None:
    db.execute("UPDATE pruning SET text_in_free_blocks = false")


def last_erased(db: Database) -> int:
    """The journal time of the latest row that has lost its text, or 0."""
    return int(scalar(db, "SELECT text_erased_us FROM pruning"))


def _states_without_text(db: Database) -> Iterator[tuple[bytes, bytes]]:
    """Of the readers that keep text, in calls that wait for their results."""
    query = r"""SELECT file, state FROM transcript_cursors
                WHERE adapter <> 'native' AND regexp_matches(state::VARCHAR, '\\xA8commands|\\xA4args')"""
    for file, state in db.execute(query).fetchall():
        kept = msgspec.msgpack.decode(state)
        calls = [waiting["call"] for waiting in kept["waiting"].values()]
        if [name for call in calls for name in ("commands", "args") if call.pop(name, None)]:
            yield file, msgspec.msgpack.encode(kept)
