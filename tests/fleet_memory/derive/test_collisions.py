import pytest

from harness_policy.store.database import scratch_store
from tests.fleet_memory.derive.histories import edit, event, ingest, journal, minute_of


def alone(minute, run, **fields):
    return edit(minute, run, unsupervised=True, **fields)


def on(minute, run, branch, **fields):
    return event(minute, run, branch=branch, **fields)


def closed(minute, run):
    return event(minute, run, "closed")


# Each case: the events, then (minute, run) of each start and end in turn.
CASES = {
    "until a presence lapses": ([edit(0, "a#1"), edit(4, "b#1")], [(4, "b#1"), (10, "a#1")]),
    "until a run closes": ([edit(0, "a#1"), edit(4, "b#1"), closed(5, "b#1")], [(4, "b#1"), (5, "b#1")]),
    "not at the window's end": ([edit(0, "a#1"), edit(10, "b#1")], []),
    "an edit at the window's end renews": (
        [edit(0, "a#1"), edit(4, "b#1"), edit(10, "a#1")],
        [(4, "b#1"), (14, "b#1")],
    ),
    "not after a close": ([edit(0, "a#1"), closed(1, "a#1"), edit(2, "a#1"), edit(3, "b#1")], []),
    "not by a failed edit": ([edit(0, "a#1"), edit(1, "b#1", result="failed")], []),
    "not by a read": ([edit(0, "a#1"), edit(1, "b#1", action="read")], []),
    "not on another file": ([edit(0, "a#1"), edit(1, "b#1", "b.py")], []),
    "not in another repository": ([edit(0, "a#1"), edit(1, "b#1", repo="other")], []),
    "not within a supervised harness": ([edit(0, "a#1", branch="f"), edit(1, "a#2", branch="f")], []),
    "a third run prolongs it": ([edit(0, "a#1"), edit(1, "b#1"), edit(2, "c#1")], [(1, "b#1"), (11, "b#1")]),
    "not when a session follows another": ([alone(0, "u#1", branch="f"), alone(1, "u#2", branch="f")], []),
    "once the earlier session shows life": (
        [alone(0, "u#1"), alone(1, "u#2"), alone(3, "u#1", action="exec")],
        [(3, "u#1"), (10, "u#1")],
    ),
    "a supervised run needs no sign of life": ([edit(0, "a#1"), alone(1, "u#1")], [(1, "u#1"), (10, "a#1")]),
    "on a branch": ([on(0, "a#1", "f"), on(90, "b#1", "f"), closed(200, "a#1")], [(90, "b#1"), (200, "a#1")]),
    "until a run changes branch": (
        [on(0, "a#1", "f"), on(1, "b#1", "f"), on(2, "b#1", ""), on(3, "b#1", "main")],
        [(1, "b#1"), (3, "b#1")],
    ),
    "until a run is abandoned": ([on(0, "a#1", "f"), on(1, "b#1", "f")], [(1, "b#1"), (1440, "a#1")]),
    **{f"not on {b}": ([on(0, "a#1", b), on(1, "b#1", b)], []) for b in ("main", "master", "trunk")},
}  # fmt: skip


@pytest.fixture(scope="module")
def collisions():
    """All cases in one store, each with its name before its ids, runs and repositories."""
    events = [
        row | {field: f"{name}|{row[field]}" for field in ("id", "run", "repo")}
        for name, (rows, _) in CASES.items()
        for row in rows
    ]
    with scratch_store() as db:
        ingest(db, events)
        return journal(db, "collision_started", "collision_ended")


@pytest.mark.parametrize("name", CASES)
def test_runs_collide(collisions, name):
    found = [
        (row["type"], minute_of(row), row["run"]) for row in collisions if row["run"].startswith(f"{name}|")
    ]
    turns = zip(("collision_started", "collision_ended"), CASES[name][1], strict=False)
    assert found == [(type, minute, f"{name}|{run}") for type, (minute, run) in turns]


def test_a_lapse_appears_once_its_deadline_has_come(db):
    ingest(db, [edit(0, "b#1"), edit(4, "a#1")], now=9.9)
    assert journal(db, "collision_ended") == []
    ingest(db, [], now=10)
    [row] = journal(db, "collision_ended")
    assert (minute_of(row), row["scope"], row["harnesses"], row["runs"]) == (
        10,
        "file",
        ["a", "b"],
        ["a#1", "b#1"],
    )


def test_the_lists_of_a_crowd_are_cut(db):
    runs = [f"h{number:02}#1" for number in range(70)]
    ingest(db, [edit(0, run) for run in reversed(runs)])
    [row] = journal(db, "collision_started")
    assert (row["runs"], row["harnesses"]) == (runs[:64], [run[:3] for run in runs[:64]])
