"""What we write is its owner's alone, whatever the umask. The user's commands keep their umask."""

import os

import pytest

from harness_policy.store.database import open_store
from policy_service.processes.tree import run_command


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    assert os.umask(before) == 0o022


def open_to_others(folder):
    return {path.name for path in folder.rglob("*") if path.stat().st_mode & 0o077}


def test_the_log_is_private_also_after_a_checkpoint(home, tmp_path):
    with open_store(home / "journal.duckdb", write=True) as db:
        db.execute("INSERT INTO live_ticks VALUES (1, 1); CHECKPOINT; INSERT INTO live_ticks VALUES (2, 2)")
        assert (home / "journal.duckdb.wal").exists()
        assert not open_to_others(home)
        run_command(["touch", str(tmp_path / "theirs")], {}, 60)
    assert open_to_others(tmp_path) == {"theirs"}


def test_commands_leave_nothing_open_and_the_service_closes_what_is(home, harness, served):
    harness("init")
    assert harness("exec", "job", "--", "sh", "-c", "umask").stdout == "0022\n"
    assert not open_to_others(home)
    for name in ("policy.toml", "journal.duckdb", "hook-input-0123456789abcdef"):
        (home / name).touch()
        (home / name).chmod(0o644)
    served.start()
    assert open_to_others(home) == {"serve.log"}  # The test's own.
