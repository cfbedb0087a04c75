"""Deleting what is past its retention, and the record of how far that has gone."""

from dataclasses import dataclass
from typing import NamedTuple

from aggregates.admission import admitting
from harness_policy.store.sql import Database, scalar


class Pruning(NamedTuple):
    """How far back the journal is whole."""

    before: int
    """Rows from before this time may be gone."""
    unread_before: int
    """The same, since the transcripts were last all read again."""
    first_import: int | None
    """What the clock showed then."""


def pruning(db: Database) -> Pruning:
    return Pruning(
        *db.execute("SELECT before_us, unread_before_us, first_import_us FROM pruning").fetchall()[0]
    )


def note_first_import(db: Database, now: int) -> None:
    if pruning(db).first_import is None:
        with admitting(db):
            db.execute("UPDATE pruning SET first_import_us = ?", [now])


def note_reading_again(db: Database) -> None:
    """What was pruned is about to be imported anew."""
    db.execute("UPDATE pruning SET unread_before_us = 0")


@dataclass(frozen=True)
class Pruner:
    """One pass of deleting, in short transactions. The owner of each table says which rows have expired."""

    db: Database
    before: int
    rows_at_once: int

    def delete(self, table: str, expired: str) -> None:
        """`expired` is a condition on its rows, which may name `$before`."""
        chosen = f"SELECT rowid FROM {table} WHERE {expired} LIMIT {self.rows_at_once}"
        while self._count(f"SELECT count(*) FROM ({chosen})"):
            with admitting(self.db):
                self._note("before_us")
                self._count(f"DELETE FROM {table} WHERE rowid IN ({chosen})")

    def delete_events(self, seqs: str) -> int:
        """Call it inside `admitting`. `seqs` is a query."""
        self._note("before_us")
        self._note("unread_before_us")
        return self._count(f"DELETE FROM journal WHERE time_us < $before AND seq IN ({seqs})")

    def delete_ticks_and_removed_rows(self) -> None:
        self.delete("superseded", "time_us < $before")
        self.delete("live_ticks", "time_us < $before")

    def _note(self, column: str) -> None:
        self._count(f"UPDATE pruning SET {column} = $before WHERE {column} < $before")

    def _count(self, query: str) -> int:
        return int(scalar(self.db, query, {"before": self.before}))
