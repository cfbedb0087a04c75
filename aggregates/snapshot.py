"""The journal as one Parquet file, which reading commands take in place of the store."""

import glob
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

from aggregates.errors import RefusedError
from aggregates.migrations import FORMAT_VERSION
from aggregates.sql import Database, run, scalar
from aggregates.store import blank_database

_FORMAT_KEY = "harness_policy_format"


def write_snapshot(db: Database, path: Path) -> int:
    """Replace `path` whole or not at all, and return the number of rows. Only its owner can read it."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".snapshot-") as folder:
        draft = Path(folder) / "journal.parquet"
        rows = scalar(
            db,
            f"""COPY (SELECT * FROM journal) TO $draft
                (FORMAT parquet, COMPRESSION zstd, KV_METADATA {{{_FORMAT_KEY}: '{FORMAT_VERSION}'}})""",
            {"draft": str(draft.absolute())},
        )
        draft.chmod(0o600)
        draft.replace(path)
    return int(rows)


@contextmanager
def open_snapshot(path: Path) -> Iterator[Database]:
    """A database whose `journal` reads the snapshot in place."""
    remedy = "make one with `harness journal export FILE.parquet`"
    if not path.is_file():
        raise RefusedError(f"the snapshot {path} does not exist; {remedy}")
    pattern = glob.escape(str(path.absolute()))
    with blank_database() as db:
        try:
            versions = run(
                db,
                "SELECT value::VARCHAR::INTEGER FROM parquet_kv_metadata($file) WHERE key::VARCHAR = $key",
                {"file": pattern, "key": _FORMAT_KEY},
            ).fetchall()
        except duckdb.Error:
            versions = []
        if not versions:
            raise RefusedError(f"{path} is not a whole journal snapshot; {remedy}")
        if versions[0][0] > FORMAT_VERSION:
            raise RefusedError(f"the snapshot {path} is from a newer release; upgrade harness-policy")
        db.execute("SET GLOBAL parquet_metadata_cache = true")
        db.read_parquet(pattern, hive_partitioning=False).create_view("journal")
        db.execute("CREATE TABLE live_ticks (seq BIGINT, time_us BIGINT)")
        try:
            yield db
        except (duckdb.IOException, duckdb.InvalidInputException) as error:
            raise RefusedError(f"cannot read the snapshot {path} ({error}); {remedy}") from error
