"""A damaged store or log gives a message with the way back, and is left as it is."""

import shutil

import pytest

from harness_policy.store.database import UnusableStoreError, open_store


@pytest.fixture
def store(home, tmp_path):
    """As a crash leaves it, with commits in its log."""
    with open_store(tmp_path / "journal.duckdb", write=True) as db:
        db.execute("INSERT INTO live_ticks SELECT hash(i) >> 2, i FROM range(100000) t(i); CHECKPOINT")
        for seq in range(5):
            db.execute("INSERT INTO live_ticks VALUES (?, 1)", [seq])
        for name in ("journal.duckdb", "journal.duckdb.wal"):
            shutil.copy(tmp_path / name, home)
    return home / "journal.duckdb"


def damage(path, *offsets):
    content = bytearray(path.read_bytes())
    for offset in offsets:
        content[offset : offset + 16] = b"\xa5" * 16
    path.write_bytes(content)
    return content


@pytest.mark.slow
@pytest.mark.parametrize("command", [["events"], ["rules", "holds"], ["doctor"], ["serve"]], ids=str)
def test_a_damaged_store(store, harness, command):
    content = damage(store, 30)
    done = harness(*command, code=1)
    assert "it is damaged" in done.stdout + done.stderr
    assert "restore a backup" in done.stdout + done.stderr
    assert store.read_bytes() == content


def test_damage_that_only_a_query_meets(store):
    store.with_suffix(".duckdb.wal").unlink()
    damage(store, store.stat().st_size // 2)
    with pytest.raises(UnusableStoreError, match="restore a backup"), open_store(store, write=False) as db:
        db.execute("SELECT sum(seq), sum(time_us) FROM live_ticks").fetchall()


def test_a_damaged_log_and_its_remedy(store, inside):
    log = store.with_suffix(".duckdb.wal")
    damage(log, log.stat().st_size - 60)
    assert f"move {log} away" in inside("rules", "holds", code=1).stderr
    log.unlink()
    inside("rules", "holds")


def commits_in(store, write=False):
    with open_store(store, write=write) as db:
        return db.execute("SELECT count(*) FROM live_ticks WHERE time_us = 1 AND seq < 5").fetchall()[0][0]


@pytest.mark.slow
def test_no_damage_to_a_log_loses_a_commit_in_silence(store):
    log = store.with_suffix(".duckdb.wal")
    whole = log.read_bytes()
    for offset in range(0, len(whole) - 32, 13):
        log.write_bytes(whole)
        content = damage(log, offset)
        with pytest.raises(UnusableStoreError, match=r"log is damaged.*restore a backup"):
            commits_in(store, write=True)
        assert log.read_bytes() == content


@pytest.mark.slow
def test_a_log_that_was_cut_short_opens_with_its_whole_commits(store):
    log = store.with_suffix(".duckdb.wal")
    whole, found = log.read_bytes(), []
    for length in [*range(0, len(whole), 43), len(whole)]:
        log.write_bytes(whole[:length])
        found.append(commits_in(store))
    assert (found, set(found)) == (sorted(found), set(range(6)))
