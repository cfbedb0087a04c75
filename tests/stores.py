"""Stores for tests. Making one outlasts most tests, so a file is copied, and one in memory is used again."""

import os
import shutil
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from queue import Empty, SimpleQueue

import duckdb
import pytest

from harness_policy.store import database
from tests.seeds import THOROUGH

# With so few rows a second thread only costs time. A thorough run keeps it, to show what depends on order.
if not THOROUGH:
    database._SETTINGS["threads"] = 1

_create, new_scratch_store = database._create, database.scratch_store

_SHAPE = """SELECT (SELECT list(sql ORDER BY sql) FROM duckdb_tables()),
                   (SELECT count(*) FROM duckdb_databases()), current_setting('threads')"""
_FILLED = "SELECT table_name, sql FROM duckdb_tables() WHERE estimated_size > 0"


class _Scratch:
    """A store in memory that can be made as new."""

    def __init__(self):
        self._opened = ExitStack()
        self.db = db = self._opened.enter_context(new_scratch_store())
        self._shape = db.execute(_SHAPE).fetchall()
        self._triggers = db.execute("SELECT trigger_name, table_name, sql FROM duckdb_triggers()").fetchall()
        self._rows = {
            name: db.execute(f"FROM {name}").fetchall() for name, _ in db.execute(_FILLED).fetchall()
        }

    def renew(self):
        """False if more than its rows was changed."""
        with suppress(duckdb.Error):
            if self.db.execute(_SHAPE).fetchall() == self._shape:
                self._recreate(dict(self.db.execute(_FILLED).fetchall()))
                return True
        return False

    def _recreate(self, tables):
        triggers = self._triggers if any(table in tables for _, table, _ in self._triggers) else []
        steps = [f"DROP TRIGGER {name} ON {table}" for name, table, _ in triggers]
        steps += [f"DROP TABLE {name}; {sql}" for name, sql in tables.items()]
        self.db.execute(";".join(steps + [sql for *_, sql in triggers]))
        for name, rows in self._rows.items():
            self.db.executemany(f"INSERT INTO {name} VALUES ({', '.join('?' * len(rows[0]))})", rows)

    def close(self):
        self._opened.close()


_idle = SimpleQueue()


@contextmanager
def _reused_scratch_store():
    try:
        scratch = _idle.get_nowait()
    except Empty:
        scratch = _Scratch()
    try:
        with scratch.db.cursor() as cursor:  # Temporary tables and variables end with it.
            yield database._configured(cursor)
    finally:
        if scratch.renew():
            _idle.put(scratch)
        else:
            scratch.close()


# Before any module takes it by name.
database.scratch_store = _reused_scratch_store


@pytest.fixture(scope="session", autouse=True)
def _copied_stores(tmp_path_factory):
    _create(empty := tmp_path_factory.mktemp("store") / "empty.duckdb")

    def copy(path):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder, suppress(FileExistsError):
            os.link(shutil.copy(empty, folder), path)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(database, "_create", copy)
        yield
    while not _idle.empty():
        _idle.get().close()


@pytest.fixture
def created_stores(monkeypatch):
    """The product makes each store itself, as it does in a child process."""
    monkeypatch.setattr(database, "_create", _create)


@pytest.fixture
def db():
    with database.scratch_store() as scratch:
        yield scratch
