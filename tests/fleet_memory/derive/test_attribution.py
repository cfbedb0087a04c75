import pytest

from tests.fleet_memory.derive.histories import ingest, journal, minute_of, seen


def timeline(db):
    return [(minute_of(row), row["type"]) for row in journal(db)]


@pytest.mark.slow
def test_thirty_silent_minutes_close_a_run_once_they_have_passed(db):
    ingest(db, [seen(0, "s"), seen(29, "s"), seen(59, "s")], now=88.9)
    rows = journal(db)
    assert timeline(db) == [
        (0, "opened"),
        (0, "tool"),
        (29, "tool"),
        (59, "closed"),
        (59, "opened"),
        (59, "tool"),
    ]
    assert [row["run"] for row in rows] == [rows[0]["run"]] * 4 + [rows[4]["run"]] * 2
    assert rows[0]["run"] != rows[4]["run"]
    assert all(row["unsupervised"] and row["run"].startswith("codex/api#") for row in rows)
    assert rows[3]["duration_ms"] == 29 * 60_000
    assert "outcome" not in rows[3]

    ingest(db, [], now=89)
    assert journal(db)[:-1] == rows
    assert timeline(db)[-1] == (89, "closed")


@pytest.mark.slow
def test_a_late_event_joins_two_runs(db):
    ingest(db, [seen(0, "s"), seen(40, "s")])
    first = journal(db)[0]["run"]
    ingest(db, [seen(20, "s")])
    assert timeline(db) == [(0, "opened"), (0, "tool"), (20, "tool"), (40, "tool"), (70, "closed")]
    assert {row["run"] for row in journal(db)} == {first}


@pytest.mark.slow
def test_a_subagent_joins_its_root_session_whenever_the_link_is_learnt(db):
    ingest(db, [seen(0, "root"), seen(1, "grandchild", project="worktree")], {"grandchild": "child"})
    ingest(db, [], {"child": "root"})
    assert timeline(db) == [(0, "opened"), (0, "tool"), (1, "tool"), (31, "closed")]
    assert {(row["session"], row["harness"]) for row in journal(db)} == {("root", "codex/api")}


def test_parents_in_a_circle_make_one_session(db):
    ingest(db, [seen(0, "a"), seen(1, "b"), seen(2, "c")], {"c": "b", "b": "a", "a": "b"})
    assert [row["session"] for row in journal(db)] == ["a"] * 5


@pytest.mark.slow
def test_a_fork_read_first_gives_back_the_calls_that_it_copied(db):
    call = {"id": "call", "action": "edit", "paths": ("a.py",)}
    ingest(db, [seen(2, "fork", claim="2", **call), seen(3, "fork", action="edit", paths=("a.py",))])
    ingest(db, [seen(0, "parent", claim="1", **call)])
    assert [(minute_of(row), row["session"]) for row in journal(db, "tool")] == [(0, "parent"), (3, "fork")]
    assert journal(db, "collision_started") == []


@pytest.mark.slow
def test_a_result_that_becomes_known_still_precedes_its_edge(db):
    call = {"action": "verify", "paths": ("a.py",)}
    ingest(db, [seen(0, "s", result="unknown", **call)], now=1)
    ingest(db, [seen(0, "s", result="failed", **call)], now=1)
    assert timeline(db) == [(0, "opened"), (0, "tool"), (0, "edge_added")]
    assert journal(db, "tool")[0]["is_error"]
