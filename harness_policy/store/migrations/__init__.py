"""The store's format. Folder `v<N>` holds the SQL files that turn format N-1 into format N.

A released folder never changes: add the next one, and raise FORMAT_VERSION.
"""

from pathlib import Path

from harness_policy.store.sql import Database, run, scalar, transaction

FORMAT_VERSION = 2


def stored_version(db: Database) -> int:
    """0 for a database that this product has not set up."""
    if not scalar(db, "SELECT count(*) FROM duckdb_tables() WHERE table_name = 'store_format'"):
        return 0
    return int(scalar(db, "SELECT max(version) FROM store_format"))


def migrate(db: Database) -> None:
    """Bring `db` up to FORMAT_VERSION. Each step is applied whole or not at all."""
    for version in range(stored_version(db) + 1, FORMAT_VERSION + 1):
        with transaction(db):
            db.execute("CREATE TABLE IF NOT EXISTS store_format (version INTEGER NOT NULL)")
            for script in sorted((Path(__file__).parent / f"v{version}").glob("*.sql")):
                db.execute(script.read_text(encoding="utf-8"))
            run(db, "INSERT INTO store_format VALUES ($version)", {"version": version})


def complete_snapshot(db: Database, last_tick: int | None) -> None:
    """Give an opened snapshot the one table that readers of the journal need beside it."""
    db.execute("CREATE TABLE live_ticks (seq BIGINT, time_us BIGINT)")
    if last_tick:
        db.execute("INSERT INTO live_ticks VALUES (0, ?)", [last_tick])
