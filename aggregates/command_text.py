"""How much of the journal's command text a reader gets: none, enough to evaluate rules, or all."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self, cast

from duckdb import DuckDBPyConnection

from aggregates.schema import FIELDS, TEXT_FIELDS
from harness_policy.store.sql import Database, columns, database_name

TextAccess = Literal["hidden", "judged", "shown"]
"""
hidden: the journal has no text, even for a rule, whose fires would give it away.
judged: rules see it, and rows are read without it.
"""

_BLANKS = ", ".join(f"{FIELDS[name].empty_sql} AS {name}" for name in TEXT_FIELDS)


class LimitedCursor:
    """A cursor with a `TextAccess`, which the cursors made from it have too."""

    def __init__(self, db: Database, access: TextAccess, shows_transcripts: bool = False) -> None:
        self._db, self.access, self.shows_transcripts = db, access, shows_transcripts
        self.execute, self.begin, self.commit, self.rollback = db.execute, db.begin, db.commit, db.rollback
        show_as_stored(self, "journal")

    def cursor(self) -> DuckDBPyConnection:
        return cast(DuckDBPyConnection, LimitedCursor(self._db.cursor(), self.access, self.shows_transcripts))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        cast(DuckDBPyConnection, self._db).close()


def text_access(db: Database) -> TextAccess:
    """Any other cursor is the product's own, and serves no caller."""
    return db.access if isinstance(db, LimitedCursor) else "shown"


def shows_transcripts(db: Database) -> bool:
    """Whether the reader may learn where the transcripts lie, and what they say."""
    return isinstance(db, LimitedCursor) and db.shows_transcripts


def stored(db: Database, table: str) -> str:
    """SQL for a stored table, past any temporary view of that name."""
    name = f"{database_name(db)}.main.{table}"
    return f"(SELECT * REPLACE ({_BLANKS}) FROM {name})" if _is_hidden(db, table) else name


def show_as_stored(db: Database, table: str) -> None:
    """Call this when `table` has no temporary view."""
    if _is_hidden(db, table):
        db.execute(f"CREATE TEMP VIEW {table} AS FROM {stored(db, table)}")


def _is_hidden(db: Database, table: str) -> bool:
    return text_access(db) == "hidden" and table in ("journal", "superseded")


def readable_journal(db: Database) -> str:
    """SQL for the journal, for a query whose rows leave the database."""
    return "journal" if text_access(db) == "shown" else f"(SELECT * REPLACE ({_BLANKS}) FROM journal)"


def text_by_id(db: Database, ids: Sequence[str]) -> dict[str, dict[str, list[str]]]:
    if not ids or text_access(db) != "shown":
        return {}
    query = f"""SELECT id, {columns(TEXT_FIELDS)} FROM journal
                WHERE id_hash IN (SELECT md5_number_lower(unnest(?::JSON::VARCHAR[])))"""
    rows = db.execute(query, [json.dumps(ids)]).fetchall()
    return {event_id: dict(zip(TEXT_FIELDS, text, strict=True)) for event_id, *text in rows}


def text_of(event: Mapping[str, Any]) -> dict[str, list[str]]:
    return {name: event.get(name, []) for name in TEXT_FIELDS}
