"""The journal as one Parquet file, which reading commands take in place of the store."""

import glob
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import duckdb

from harness_policy.errors import RefusedError
from harness_policy.store.database import blank_database
from harness_policy.store.migrations import FORMAT_VERSION, complete_snapshot
from harness_policy.store.migrations.cleaning import clean_snapshot
from harness_policy.store.sql import Database, run

_FORMAT_KEY = "harness_policy_format"
_TICK_KEY = "harness_policy_last_tick"
"""The time of the store's newest live tick, or 0. A default span may end there."""


def write_snapshot(db: Database, path: Path, last_tick: int, rows: str = "journal") -> None:
    """Replace `path` with `rows`, whole or not at all. Only its owner can read it."""
    metadata = f"{_FORMAT_KEY}: '{FORMAT_VERSION}', {_TICK_KEY}: '{last_tick}'"
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".snapshot-") as folder:
        draft = Path(folder) / "journal.parquet"
        run(
            db,
            f"""COPY (SELECT * FROM {rows}) TO $draft
                (FORMAT parquet, COMPRESSION zstd, KV_METADATA {{{metadata}}})""",
            {"draft": str(draft.absolute())},
        )
        draft.chmod(0o600)
        draft.replace(path)


@contextmanager
def open_snapshot(path: Path, empty_columns: Mapping[str, str]) -> Iterator[Database]:
    """A database whose `journal` reads the snapshot in place.

    `empty_columns` gives, as SQL, what each column reads as in a snapshot that is older than it.
    """
    remedy = "make one with `harness journal export FILE.parquet`"
    if not path.is_file():
        raise RefusedError(f"the snapshot {path} does not exist; {remedy}")
    pattern = glob.escape(str(path.absolute()))
    with blank_database() as db:
        try:
            query = "SELECT key::VARCHAR, TRY_CAST(value::VARCHAR AS BIGINT) FROM parquet_kv_metadata($file)"
            metadata = dict(run(db, query, {"file": pattern}).fetchall())
        except duckdb.Error:
            metadata = {}
        if not metadata.get(_FORMAT_KEY):
            raise RefusedError(f"{path} is not a whole journal snapshot; {remedy}")
        if metadata[_FORMAT_KEY] > FORMAT_VERSION:
            raise RefusedError(f"the snapshot {path} is from a newer release; upgrade harness-policy")
        db.execute("SET GLOBAL parquet_metadata_cache = true")
        rows = db.read_parquet(pattern, hive_partitioning=False)
        newer = [f'{empty} AS "{name}"' for name, empty in empty_columns.items() if name not in rows.columns]
        rows.project(", ".join(["*", *newer])).create_view("journal")
        complete_snapshot(db, metadata.get(_TICK_KEY))
        try:
            if metadata[_FORMAT_KEY] == 1:
                clean_snapshot(db)
            yield db
        except (duckdb.IOException, duckdb.InvalidInputException) as error:
            raise RefusedError(f"cannot read the snapshot {path} ({error}); {remedy}") from error
