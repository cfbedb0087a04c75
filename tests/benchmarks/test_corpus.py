from aggregates.store import open_store
from benchmarks.corpus.folders import read_summary, write_corpus
from policy_service.api.connect import connect
from policy_service.api.events import IngestRequest
from policy_service.home import Home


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
