"""What each kind of change does to each kind of anchor."""

import json
import shutil

import pytest

from harness_policy.errors import RefusedError
from policy_service.api.events import IngestRequest
from policy_service.api.facts import FactId
from policy_service.rpc.connect import connect
from policy_service.workflows.graph_sync.run import sync_graph
from tests.policy_service.workflows.graph_sync.project import (
    LINES,
    TEXT,
    Project,
    anchored,
    rows,
    standing,
    sync,
)

pytestmark = pytest.mark.system


def text(name, lines=LINES):
    return "".join(f"{name} {line}" for line in lines)


def test_spans_and_files_under_each_kind_of_edit(project):
    edits = {
        "before": [*LINES[:9], "new\n", *LINES[9:]],
        "after": [*LINES[:12], "new\n", *LINES[12:]],
        "inside": [*LINES[:10], "new\n", *LINES[10:]],
        "cut": [*LINES[:9], *LINES[12:]],
        "pasted": [*LINES[:9], *LINES[12:], *LINES[9:12]],
    }
    project.commit({name: text(name) for name in [*edits, "old", "deleted", "binary"]})
    sync()
    names = [f"{name}:10-12" for name in [*edits, "old", "deleted", "binary"]] + ["after", "old", "a.py"]
    facts = {name: anchored(project.key, name) for name in names}
    others = {"old": None, "né w": text("old"), "deleted": None, "binary": text("binary") + "\0"}
    project.commit({name: text(name, lines) for name, lines in edits.items()} | others)
    sync()
    assert {name: standing(fact) for name, fact in facts.items()} == {
        "before:10-12": ("live", "before:11-13"),
        "after:10-12": ("live", "after:10-12"),
        "inside:10-12": ("suspect", "inside:10-13"),
        "cut:10-12": ("suspect", "cut:10-10"),
        "pasted:10-12": ("live", "pasted:28-30"),
        "old:10-12": ("live", "né w:10-12"),
        "deleted:10-12": ("suspect", "deleted:10-12"),
        "binary:10-12": ("suspect", "binary:1-1"),
        "after": ("suspect", "after"),
        "old": ("live", "né w"),
        "a.py": ("live", "a.py"),
    }


def test_the_twelfth_commit_to_its_file_makes_a_fact_suspect(project):
    sync()
    fact = anchored(project.key, "a.py:1-2")
    for count in range(1, 12):
        project.commit({"a.py": TEXT + "more\n" * count})
    sync()
    shown = connect().facts.show(FactId(id=fact)).fact
    assert (shown.status, shown.confidence) == ("live", pytest.approx(0.9**11, abs=0.001))
    project.commit({"a.py": TEXT + "last\n"})
    assert [(each.fact, each.outcome) for each in sync().facts] == [(fact, "suspect")]


def test_a_force_push_is_followed_and_a_lost_history_is_not_guessed_at(project):
    project.commit({"b.py": text("b")})
    sync()
    kept, lost = anchored(project.key, "a.py:4-5"), anchored(project.key, "b.py")
    project.git("reset", "--hard", "HEAD~")
    project.commit({"a.py": "new\n" + TEXT})
    assert sync().rewritten
    assert (standing(kept), standing(lost)) == (("live", "a.py:5-6"), ("suspect", "b.py"))

    shutil.rmtree(project.folder)
    Project(project.folder).commit({"a.py": "newer\nnew\n" + TEXT})
    assert sync().rewritten
    assert standing(kept)[0] == "suspect"


def test_a_dependency_s_new_version_is_a_new_edge_and_a_broken_manifest_changes_nothing(project):
    def declare(vite):
        project.commit({"package.json": json.dumps({"dependencies": {"vite": vite, "@a/b": "1.0.0"}})})
        return sync()

    declare("^5.0.0")
    vite, other = (
        anchored(project.key, "dependency:npm/vite@5.0.0"),
        anchored(project.key, "dependency:npm/@a/b"),
    )
    project.commit({"package.json": "{"})
    broken = sync()
    assert (broken.facts, broken.edges_ended) == ([], 0)
    assert broken.warnings[0].startswith("package.json cannot be read")
    declare("^6.0.0")
    assert (standing(vite)[0], standing(other)[0]) == ("suspect", "live")
    query = """SELECT detail, until_us IS NULL FROM synced_edges WHERE "to" LIKE '%vite' ORDER BY since_us"""
    assert rows(query) == [("^5.0.0", False), ("^6.0.0", True)]


def test_a_newer_agent_makes_a_fact_suspect(project, tmp_path):
    def session(version):
        line = {"type": "user", "sessionId": version, "uuid": version, "version": version, "cwd": "/work"}
        line |= {"timestamp": "2026-01-05T10:00:00Z", "message": {"role": "user", "content": "Hello"}}
        (file := tmp_path / f"{version}.jsonl").write_text(json.dumps(line) + "\n")
        connect().events.ingest(IngestRequest(paths=[str(file)]))
        return sync_graph(connect()).agent_facts

    session("2.1.9")
    fact = anchored(project.key, "agent:claude-code")
    assert session("2.0.0") == []
    assert [each.fact for each in session("2.1.10")] == [fact]
    assert standing(fact) == ("suspect", "agent:claude-code@2.1.9")


def test_an_anchor_that_could_never_be_checked_is_refused(project):
    with pytest.raises(RefusedError, match="has not been synced"):
        anchored(project.key, "a.py")
    sync()
    for anchor, cause in {
        "b.py": "no such file on main",
        "a.py:30-31": "has 30 lines",
        "dependency:npm/vite": "no manifest",
        "pull_request:1": "no such pull request",
        "agent:other@1": "only for claude-code and codex",
    }.items():
        with pytest.raises(RefusedError, match=cause):
            anchored(project.key, anchor)
