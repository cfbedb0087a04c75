"""Copying the store while it is in use. Reading its file instead would drop the lock, and miss the log."""

import os
import secrets
import tempfile
from pathlib import Path

import duckdb

from harness_policy.errors import RefusedError
from harness_policy.store.sql import Database, database_name, scalar, transaction


def write_backup(db: Database, path: Path) -> int:
    """Make `path` a store, whole or not at all, and return its journal's rows. Only its owner can read it."""
    if not path.parent.is_dir():
        raise RefusedError(f"the folder {path.parent} does not exist; create it first")
    if os.path.lexists(path):
        raise RefusedError(f"{path} exists, and a backup replaces nothing; choose another name")
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".backup-") as folder:
            draft = Path(folder) / "draft.duckdb"
            rows = _copy(db, draft)
            draft.chmod(0o600)
            draft.rename(path)
    except (OSError, duckdb.IOException, duckdb.TransactionException) as error:
        raise RefusedError(f"cannot write the backup {path}: {error}") from error
    return rows


def replace_with_copy(db: Database, path: Path) -> None:
    """Put a copy in place of the store's file, whose free blocks keep what was deleted. Close `db` next."""
    db.execute("CHECKPOINT")  # The log of the old file must not be applied to the new one.
    path = path.resolve()
    draft = path.with_name(f".{path.name}.copy")
    leftovers = (draft, Path(f"{draft}.wal"))
    try:
        for file in leftovers:
            file.unlink(missing_ok=True)
        _copy(db, draft)
        draft.chmod(0o600)
        draft.replace(path)
    finally:
        for file in leftovers:
            file.unlink(missing_ok=True)


def _copy(db: Database, draft: Path) -> int:
    copy = f"backup_{secrets.token_hex(8)}"
    # ATTACH takes no bound value.
    quoted = str(draft.absolute()).replace("'", "''")
    db.execute(f"ATTACH '{quoted}' AS {copy} (READ_WRITE)")
    try:
        with transaction(db):
            db.execute(f"COPY FROM DATABASE {database_name(db)} TO {copy}")
        # The copy leaves triggers out.
        triggers = db.execute("SELECT sql FROM duckdb_triggers() WHERE database_name = current_database()")
        with db.cursor() as inside:
            inside.execute(f"USE {copy}")
            for (definition,) in triggers.fetchall():
                inside.execute(definition)
        db.execute(f"CHECKPOINT {copy}")
        return int(scalar(db, f"SELECT count(*) FROM {copy}.journal WHERE kind <> 'call'"))
    finally:
        db.execute(f"DETACH {copy}")
