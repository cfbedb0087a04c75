from tests.fleet_memory.derive.histories import REPO, edit, event, ingest, journal, minute_of


def test_a_first_touch_adds_an_edge_and_the_close_ends_it(db):
    ingest(
        db,
        [
            edit(0, "a#1", result="failed"),
            edit(1, "a#1", result="denied"),
            edit(2, "a#1", type="attempt"),
            edit(3, "a#1", action="read"),
            edit(4, "a#1"),
            edit(5, "a#1"),
            edit(6, "a#1", action="verify", result="failed", paths=["a.py", "b.py"]),
            edit(7, "a#1", "c.py", action="search"),
            edit(7, "a#1", "d.py", repo="", id="no repo"),
            edit(7, "", "e.py"),
            event(8, "a#1", "closed"),
            edit(9, "a#1", "f.py"),
        ],
    )
    edges = [("edited", "a.py"), ("read", "a.py"), ("verified", "a.py"), ("verified", "b.py")]
    for type, minutes in {"edge_added": [4, 3, 6, 6], "edge_ended": [8] * 4}.items():
        found = sorted(((row["edge"], row["path"]), minute_of(row)) for row in journal(db, type))
        assert found == list(zip(edges, minutes, strict=True))


def test_an_edge_names_its_nodes_and_has_an_id_that_never_changes(db):
    ingest(db, [edit(0, "a#1", "my file.py", branch="main", session="s")])
    [row] = journal(db, "edge_added", "edge_ended")
    assert row == row | {
        "id": "edge_added:ee9a922db70d545e55c85b41", "from": "run:a#1", "to": f"file:{REPO}:my%20file.py",
        "harness": "a", "run": "a#1", "session": "s", "repo": REPO, "branch": "main",
        "paths": ["my file.py"],
    }  # fmt: skip
