"""Opening the store: one DuckDB file, which one process at a time may write."""

import os
import re
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from errno import EDQUOT, EFBIG, ENOSPC
from pathlib import Path

import duckdb
from duckdb import DuckDBPyConnection

from harness_policy.errors import STORE_IS_BUSY, RefusedError
from harness_policy.files import creating_privately, make_private
from harness_policy.store.backup import replace_with_copy
from harness_policy.store.log import hidden_damage
from harness_policy.store.migrations import FORMAT_VERSION, migrate, stored_version
from harness_policy.store.migrations.cleaning import clean_store
from harness_policy.store.migrations.erasing import erase_rows, note_file_clean
from harness_policy.store.sql import Database, scalar

MEMORY_LIMIT = "1200MB"
"""DuckDB spills to disk past this, which leaves the whole process room under 2 GB."""

LOCK_WAIT_SECONDS = 10.0
_SETTINGS = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "memory_limit": MEMORY_LIMIT,
}

DISK_ERRORS = (
    duckdb.IOException,
    duckdb.FatalException,
    duckdb.TransactionException,
    duckdb.ConnectionException,
)
"""How a failing disk shows: at a write, after one, at a commit, and while the store is opened again."""

NO_ROOM = (ENOSPC, EDQUOT, EFBIG)

_DAMAGE = re.compile("[Cc]orrupt|not a valid DuckDB|read enough bytes|sqlite_scanner|INTERNAL Error")
_REPLACED = "file_was_replaced"
"""Marks a database whose file is gone. DuckDB hands it out again until its last query has ended."""
_RESTORE = "and restore a backup by copying it to the store's place; without one, a new store is started"


class BusyStoreError(RefusedError):
    """Another command has the store open, so nothing was done."""


class UnusableStoreError(RefusedError):
    """The store's file or disk has failed. The request was sound, and may be tried again."""

    def __init__(self, path: Path, cause: Exception) -> None:
        said = str(cause).partition("\n")[0]
        if full := [text for text in map(os.strerror, NO_ROOM) if text in str(cause)]:
            said = f"its disk has no room ({full[0]}); free some, and try again"
        elif "replaying WAL" in said:
            said = (
                f"its log is damaged ({said}). Stop the service, and move {path}.wal away, "
                f"which loses the latest changes. Or move both files away, {_RESTORE}"
            )
        elif _DAMAGE.search(said) or isinstance(cause, UnicodeDecodeError | duckdb.SerializationException):
            said = (
                f"it is damaged ({said}). Stop the service, move it and any {path.name}.wal away, {_RESTORE}"
            )
        super().__init__(f"cannot use the store {path}: {said}")


def is_store_fault(error: Exception) -> bool:
    """Whether the disk or the file is at fault, and not a query. DuckDB has no class for a bad checksum."""
    return isinstance(error, DISK_ERRORS) or (
        type(error) is duckdb.Error and bool(_DAMAGE.search(str(error)))
    )


@contextmanager
def open_store(
    path: Path, *, write: bool, wait_seconds: float = LOCK_WAIT_SECONDS
) -> Iterator[DuckDBPyConnection]:
    """The store at `path`, migrated to the current format. To a reader, a missing store is an empty one."""
    if not write and not path.exists():
        with scratch_store() as db:
            yield db
        return
    if "?" in str(path):  # DuckDB takes what follows for a query, and puts its log somewhere else.
        raise RefusedError(f'the path of the store {path} holds a "?"; choose a folder without one')
    make_private(path, Path(f"{path}.wal"), Path(f"{path}.tmp"))
    if (offset := hidden_damage(Path(f"{path}.wal"))) is not None:
        raise UnusableStoreError(path, ValueError(f"replaying WAL would lose the commits past byte {offset}"))
    # DuckDB creates its log anew after each checkpoint, and takes no mode for it.
    with reporting_faults(path), creating_privately():
        if not path.exists():
            _create(path)
        with _connect(path, write, wait_seconds) as db:
            if _readable_version(db, path) == FORMAT_VERSION:
                yield db
                return
        with _connect(path, True, wait_seconds) as db:
            if stored_version(db) == 1:
                clean_store(db, path)
        with _connect(path, True, wait_seconds) as db:
            migrate(db)
            yield db


def erase_text(path: Path, wait_seconds: float = LOCK_WAIT_SECONDS) -> None:
    """Leave no command text in the store's file. This process must have closed its connections to it."""
    with open_store(path, write=True, wait_seconds=wait_seconds) as db:
        erase_rows(db)
        replace_with_copy(db, path)
        db.execute(f"ATTACH ':memory:' AS {_REPLACED}")
    with open_store(path, write=True, wait_seconds=wait_seconds) as db:
        note_file_clean(db)


@contextmanager
def reporting_faults(path: Path) -> Iterator[None]:
    """A failing disk or a damaged file, met in the block, becomes a message with its remedy."""
    try:
        yield
    except duckdb.Error as error:
        if not is_store_fault(error):
            raise
        raise UnusableStoreError(path, error) from error


@contextmanager
def scratch_store() -> Iterator[DuckDBPyConnection]:
    """An empty store in memory."""
    with blank_database() as db:
        migrate(db)
        yield db


@contextmanager
def blank_database() -> Iterator[DuckDBPyConnection]:
    """A database in memory with no tables, which spills to a temporary folder, not the current one."""
    with ExitStack() as stack:
        spill = ""
        with suppress(OSError):  # On a full disk it does without.
            spill = stack.enter_context(tempfile.TemporaryDirectory(prefix="harness-policy-"))
        yield _configured(stack.enter_context(duckdb.connect(config={**_SETTINGS, "temp_directory": spill})))  # type: ignore[dict-item]


def _create(path: Path) -> None:
    """Set up under another name, so that a crash never leaves half a store."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder) / path.name
        with duckdb.connect(draft) as db:
            migrate(db)
        draft.chmod(0o600)
        with suppress(FileExistsError):
            os.link(draft, path)


def _connect(path: Path, write: bool, wait_seconds: float) -> DuckDBPyConnection:
    deadline = time.monotonic() + wait_seconds
    while True:
        try:
            db = duckdb.connect(path, read_only=not write, config=dict(_SETTINGS))  # type: ignore[arg-type]
            if not scalar(db, f"SELECT count(*) FROM duckdb_databases() WHERE database_name = '{_REPLACED}'"):
                return _configured(db)
            db.close()
        except (duckdb.IOException, duckdb.ConnectionException) as error:
            # The second is how another thread's use of the file, in the other mode, shows.
            said = str(error).lower()
            if "set lock" not in said and "different configuration" not in said:
                raise
        except (duckdb.Error, UnicodeDecodeError) as error:  # The second, when DuckDB quotes damaged bytes.
            raise UnusableStoreError(path, error) from error
        if time.monotonic() >= deadline:
            raise BusyStoreError(f"{STORE_IS_BUSY} {path}; try again when it has finished")
        time.sleep(0.05)


def _configured(db: DuckDBPyConnection) -> DuckDBPyConnection:
    db.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false")
    return db


def _readable_version(db: Database, path: Path) -> int:
    version = stored_version(db)
    if version == 0:
        raise RefusedError(f"{path} is not a harness-policy store; move it away to start a new one")
    if version > FORMAT_VERSION:
        raise RefusedError(
            f"the store {path} has format {version}, and this release reads up to {FORMAT_VERSION}; "
            "upgrade harness-policy"
        )
    return version
