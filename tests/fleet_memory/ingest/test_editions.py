import shutil

import pygit2
import pytest

from aggregates.schema import FIELDS
from fleet_memory.calls.shell import script
from fleet_memory.ingest import editions, importer
from harness_policy.store.sql import columns
from policy_service.api.events import EventService, IngestRequest
from policy_service.config.home import Home
from policy_service.runtime.workspace import Workspace
from tests.fleet_memory.agents.builders import ClaudeCode
from tests.fleet_memory.ingest.material import NOW, calls, event, stored, write

VERIFY = '[sources]\nverify_commands = ["ls", "git status"]\n'
REPOS = '[repos]\n"local/app" = "h/a/b"\n"h/a/b" = "h/a/c"\n"local/git-sync" = "forge.example/a/b"\n'


def ingest(folder, settings, path):
    """The result, and the whole journal."""
    write(folder / "policy.toml", settings.encode())
    workspace = Workspace(Home.at(folder), now=lambda: NOW)
    result = EventService(workspace).ingest(IngestRequest(paths=[str(path)]))
    with workspace.reading() as db:
        return result, db.execute(f"SELECT time_us, {columns(FIELDS)} FROM journal ORDER BY id").fetchall()


def test_real_transcripts_end_as_in_a_fresh_store(samples, tmp_path):
    first, before = ingest(tmp_path / "a", "", samples / "git-sync")
    assert first.duplicates == 0
    assert first.twin_repos == {"local/git-sync": ["github.com/entirehq/git-sync"]}
    tuned, after = ingest(tmp_path / "a", VERIFY + REPOS, samples / "git-sync")
    assert (tuned.files.read_again, tuned.twin_repos) == (first.files.read, {})
    assert before != after == ingest(tmp_path / "b", VERIFY + REPOS, samples / "git-sync")[1]


@pytest.mark.slow
def test_any_next_ingest_applies_a_change_once_and_it_can_be_undone(tmp_path):
    path, other = write(tmp_path / "s1.jsonl", calls(1, 2)), write(tmp_path / "empty")
    _, plain = ingest(tmp_path / "a", "", path)
    result, tuned = ingest(tmp_path / "a", VERIFY + REPOS, other)
    assert (result.files.read_again, result.remapped, result.contents.actions) == (1, 2, {"verify": 2})
    assert tuned == ingest(tmp_path / "b", VERIFY + REPOS, path)[1]
    assert ingest(tmp_path / "a", VERIFY + REPOS, path)[0].files.unchanged == 1
    assert ingest(tmp_path / "a", "", path)[1] == plain


@pytest.mark.slow
def test_a_transcript_that_is_gone_follows_repos_and_is_mentioned_once(tmp_path):
    path = write(tmp_path / "in/s1.jsonl", calls(1))
    ingest(tmp_path / "a", "", path)
    _, expected = ingest(tmp_path / "b", REPOS, path)
    path.unlink()
    for gone in (1, 0):
        result, rows = ingest(tmp_path / "a", VERIFY + REPOS, path.parent)
        assert (result.files.gone, rows) == (gone, expected)


@pytest.mark.slow
def test_new_readers_replace_the_old_reading_even_after_an_interruption(take, db, tmp_path, monkeypatch):
    path = write(tmp_path / "s1.jsonl", calls(1))
    with monkeypatch.context() as old:
        old.setattr(script, "in_order", lambda flags: ("push",))
        take(path)
    assert stored(db, "type") == ["attempt", "tool"]
    monkeypatch.setattr(editions, "READERS_VERSION", editions.READERS_VERSION + 1)
    with monkeypatch.context() as broken:
        broken.delattr(importer, "read_transcript")
        with pytest.raises(NameError):
            take(path)
    assert take(path).files_read_again == 1
    assert stored(db, "type") == ["tool"]


def test_a_local_key_is_paired_with_remote_keys_from_any_ingest(take, tmp_path):
    assert take(write(tmp_path / "s1.jsonl", calls(1))).twin_repos == {}
    result = take(write(tmp_path / "e", event(repo="h/a/App"), event(repo="h/a/my-app")))
    assert result.twin_repos == {"local/app": ["h/a/App"]}


@pytest.mark.slow
def test_a_new_reading_keeps_the_repo_of_a_checkout_that_is_gone(tmp_path):
    checkout = tmp_path / "app"
    pygit2.init_repository(checkout).remotes.create("origin", "https://forge.example/acme/api.git")
    (checkout / "web").mkdir()
    path = ClaudeCode(cwd=str(checkout / "web")).edit("a.py").bash("git push -f").write(tmp_path / "s1.jsonl")
    _, before = ingest(tmp_path / "a", "", path)
    assert any({"forge.example/acme/api", "web/a.py"} <= set(map(str, row)) for row in before)
    shutil.rmtree(checkout)
    result, after = ingest(tmp_path / "a", VERIFY, path)
    assert (result.files.read_again, after) == (1, before)
