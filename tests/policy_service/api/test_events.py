import pytest

from harness_policy.errors import RefusedError
from policy_service.api.events import IngestRequest
from policy_service.rpc.connect import connect
from tests.fleet_memory.ingest.material import calls, event, write


def ingest(*paths, on_progress=None):
    return connect().events.ingest(IngestRequest(paths=[str(path) for path in paths]), on_progress)


def test_without_paths_it_reads_the_configured_sources_else_the_agents_folders(home, tmp_path, monkeypatch):
    monkeypatch.setenv("CODEX_HOME", str(tmp_path / "codex"))
    write(home.parent / ".claude/projects/app/s1.jsonl", calls(1))
    write(tmp_path / "codex/archived_sessions/old.jsonl", calls(1, 2, session="s2"))
    assert ingest().admitted == 3

    followed = write(tmp_path / "events.jsonl", event())
    (home / "policy.toml").write_text(f'[sources]\nfollow = ["{followed}"]\n')
    result = ingest()
    assert (result.looked_in, result.admitted, result.files.unchanged) == ([str(followed)], 1, 0)


def test_progress_ends_with_every_byte_done(tmp_path):
    heard = []
    ingest(write(tmp_path / "e.jsonl", event()), on_progress=heard.append)
    assert (heard[0].stage, heard[0].bytes_done) == ("reading", 0)
    assert (heard[-1].stage, heard[-1].bytes_done) == ("deriving", len(event()))


def test_a_missing_path_or_the_store_itself_is_refused_before_anything_is_read(home, tmp_path):
    good = write(tmp_path / "e.jsonl", event())
    with pytest.raises(RefusedError, match=r"cannot read .*nope: No such file"):
        ingest(good, tmp_path / "nope")
    with pytest.raises(RefusedError, match="is a database"):
        ingest(good, home / "journal.duckdb")
    assert ingest(good, home).admitted == 1
