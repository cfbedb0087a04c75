import pytest

from fleet_memory.calls.call import ToolCall
from fleet_memory.calls.classify import Classifier
from fleet_memory.calls.places import Place
from fleet_memory.graph.neighbors import neighborhood
from fleet_memory.settings import SourceSettings
from harness_policy.errors import UsageError
from harness_policy.nodes import parse_node
from policy_engine.live.fire_views import fires_on
from policy_service.api.graph import NeighborsRequest
from policy_service.features.fires import FiresRequest
from tests.fleet_memory.graph.fleet import REPO, act, api_at, around, edit, queue, send, verify
from tests.policy_service.runtime.running import running
from tests.policy_service.shadowing import serve_shadow
from tests.support import START, write_rule


@pytest.mark.slow
def test_a_run_has_each_kind_of_edge_and_each_leads_back(home):
    skill = Classifier(SourceSettings()).tool(
        ToolCall("Skill", {"skill": "docs:review"}), Place("/r", "/r", "", ""), ""
    )
    api = send(
        api_at(home),
        act(0, "a b#1", "opened", trigger="cron", adapter="codex", session="s@1", branch="fix/x"),
        act(1, "a b#1", tool="Read", action="read", paths=["my notes.md"]),
        edit(2, "a b#1"),
        edit(3, "a b#1", "refused.py", result="denied"),
        verify(4, "a b#1", paths=["test_app.py"]),
        act(5, "a b#1", tool="Skill", programs=list(skill.programs)),
        act(9, "a b#1", "closed"),
        edit(10, "a b#1", "late.py", branch="late"),
    )
    edges = around(api, "run:a b#1")
    assert edges == {
        "spawned": [("harness:a%20b", 0, 9)],
        "triggered_by": [("trigger:cron", 0, 9)],
        "recorded": [("session:codex/s%401", 0, 9)],
        "in_repo": [(f"repo:{REPO}", 0, 9)],
        "on_branch": [(f"branch:{REPO}@fix/x", 0, 9)],
        "read": [(f"file:{REPO}:my%20notes.md", 1, 9)],
        "edited": [(f"file:{REPO}:app.py", 2, 9)],
        "verified": [(f"file:{REPO}:test_app.py", 4, 9)],
        "ran": [("tool:Skill", 5, 9), ("tool:pytest", 4, 9), ("tool:Edit", 2, 9), ("tool:Read", 1, 9)],
        "loaded": [("skill:docs%3Areview", 5, 9)],
    }
    for edge, [(node, since, until), *_] in edges.items():
        assert around(api, node) == {edge: [("run:a%20b#1", since, until)]}


def test_a_queue_has_a_span_for_each_stay_and_synced_edges_join_it(home):
    turns = [(1, "edge_added"), (2, "edge_added"), (3, "edge_ended"), (4, "edge_ended"), (5, "edge_added")]
    api = send(api_at(home), *(queue(*turn) for turn in reversed(turns)))
    request, train, commit = f"pull_request:{REPO}#7", f"train:{REPO}@main", f"commit:{REPO}@{'a' * 40}"
    with api.workspace.writing() as db:
        db.execute(
            "INSERT INTO synced_edges VALUES ('merged_as', ?, ?, ?, ?, NULL, '')",
            [request, commit, REPO, START],
        )
    assert around(api, request) == {
        "queued": [(train, 5, None), (train, 1, 3)],
        "merged_as": [(commit, 0, None)],
    }


@pytest.mark.slow
def test_pages_cover_a_kind_once(home):
    api = send(api_at(home), *(edit(number // 2, path=f"{number}.py") for number in range(5)))
    offset, seen = 0, []
    while offset is not None:
        [group] = api.graph.neighbors(
            NeighborsRequest(node="run:h#1", edge="edited", offset=offset, limit=2)
        ).groups
        seen += [each.node[-4] for each in group.neighbors]
        offset = group.next_offset
    assert (seen, group.total) == (list("42301"), 5)
    with pytest.raises(UsageError, match='did you mean "edited"'):
        around(api, "run:h#1", edge="edit")


@pytest.mark.slow
def test_active_fires_are_notes_and_a_confined_caller_sees_only_its_repos(home):
    for name, target in [("on-run", "run"), ("on-harness", "harness"), ("on-node", "node")]:
        kind = "graph_event" if target == "node" else "run_event"
        write_rule(home / "rules", 'event.path == "a.py"', name, on=kind, target=target, level="annotate")
    with running(home) as live:
        live.send(action="edit", repo=REPO, paths=["a.py"])
        live.send(action="edit", repo="x/y/secret", paths=["b.py"], programs=["secret-tool"])
        live.service.tick_and_derive()

        def seen(node, repos=None):
            with live.service.reading() as db:
                found = neighborhood(db, parse_node(node), fires_on, limit=9, repos=repos)
            return [each.node for group in found.groups for each in group.neighbors], [
                note.rule for note in found.annotations
            ]

        assert seen("harness:h") == (["run:h#1"], ["on-harness"])
        assert seen(f"file:{REPO}:a.py") == (["run:h#1"], ["on-node"])
        assert "tool:secret-tool" in seen("run:h#1")[0]
        assert seen("run:h#1", [REPO]) == (["harness:h", f"file:{REPO}:a.py", f"repo:{REPO}"], ["on-run"])
        assert seen("run:h#1", []) == seen(f"file:{REPO}:a.py", ["x/y/secret"]) == ([], [])


@pytest.mark.slow
def test_a_fire_in_shadow_is_no_note(home, tmp_path):
    serve_shadow(home, tmp_path / "ops")
    api = api_at(home)
    [fire, *_] = api.live.fires(FiresRequest(rule="noisy", mode="shadow")).fires
    found = api.graph.neighbors(NeighborsRequest(node=f"run:{fire.target}"))
    assert found.groups
    assert found.annotations == []
