import pytest

from harness_policy.store.database import open_store
from policy_service.api.events import IngestRequest
from policy_service.config.home import Home
from policy_service.rpc.connect import connect
from tools.benchmarks.corpus.folders import CALLS, read_summary, write_corpus, write_long_lines


def test_the_readers_find_every_call_of_the_corpus(tmp_path, home):
    write_corpus(tmp_path, 4_000_000)
    corpus = read_summary(tmp_path)
    assert corpus.size == sum(path.stat().st_size for path in tmp_path.rglob("*.jsonl"))
    assert corpus.distinct_commands > 0.8 * corpus.commands

    connect().events.ingest(IngestRequest(paths=[str(tmp_path / "claude"), str(tmp_path / "codex")]))

    with open_store(Home.at(home).store, write=False) as db:
        calls = db.execute("SELECT adapter, action, result FROM journal WHERE type = 'tool'").fetchall()
    assert len(calls) == corpus.calls
    assert set(calls) >= {
        (adapter, action, result)
        for adapter in ("claude-code", "codex")
        for action, result in (("read", "ok"), ("search", "ok"), ("edit", "ok"), ("verify", "failed"))
    }


@pytest.mark.slow
def test_each_call_with_a_long_line_is_found(tmp_path, home):
    write_long_lines(folder := tmp_path / "long", 200_000)
    lines = [line for path in folder.rglob("*.jsonl") for line in path.read_bytes().splitlines()]
    assert sum(len(line) > 190_000 for line in lines) >= CALLS

    connect().events.ingest(IngestRequest(paths=[str(folder)]))

    with open_store(Home.at(home).store, write=False) as db:
        assert db.execute("SELECT count(*) FROM journal WHERE type = 'tool'").fetchall() == [(CALLS,)]
