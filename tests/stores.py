"""Stores for tests. A new file is a copy of an empty store, since making one outlasts most tests."""

import os
import shutil
import tempfile
from contextlib import suppress

import pytest

from harness_policy.store import database

_create = database._create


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


@pytest.fixture
def created_stores(monkeypatch):
    """The product makes each store itself, as it does in a child process."""
    monkeypatch.setattr(database, "_create", _create)


@pytest.fixture
def db():
    with database.scratch_store() as scratch:
        yield scratch
