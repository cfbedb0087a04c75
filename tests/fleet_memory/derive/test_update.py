import random

import pytest

from fleet_memory.derive import reconcile, update
from harness_policy.store.database import open_store, scratch_store
from harness_policy.times import MINUTE
from tests.fleet_memory.derive.histories import at, edit, event, ingest, journal, minute_of, seen
from tests.fleet_memory.derive.reference import expected_journal
from tests.seeds import seeds

PARENTS = {"s1": "s0", "s2": "s1"}


def random_call(rng, world):
    return {
        "type": rng.choice(["tool"] * 7 + ["attempt"] * 3),
        "flags": rng.choice([(), (), ("push",)]),
        "repo": rng.choice([f"r{world}"] * 12 + [f"r{world} @2", ""]),
        "branch": rng.choice(["f#1"] * 5 + ["g", "main", ""]),
        "action": rng.choice(["edit"] * 5 + ["read", "verify", "exec"]),
        "result": rng.choice(["ok"] * 6 + ["failed", "denied", "unknown"]),
        "paths": tuple(rng.sample(["a.py", "b: %.py", "c"], rng.choice([0, 1, 1, 1, 2]))),
    }


def random_world(rng, world):
    """A few runs in repositories of their own. Times fall on a grid, to meet each other and deadlines."""
    items = []
    grid = rng.choice([1, 5, 5, 10])

    def minute(start):
        return start + grid * rng.randrange(10) + rng.choice([0] * 8 + [1 / MINUTE, -1 / MINUTE])

    for number in range(rng.randrange(5)):
        run, start = f"{rng.choice('ab')} {world}#{number}", 5 * rng.randrange(8)
        unsupervised = rng.random() < 0.25
        for n in range(rng.randrange(1, 9)):
            call = random_call(rng, world) if rng.random() < 0.88 else {"type": "closed"}
            call |= {"paths": list(call.get("paths", ())), "flags": [], "unsupervised": unsupervised}
            items.append(event(minute(start), run, id=f"{run}/{n}", **call))
    for number in rng.sample(range(6), rng.randrange(5)):
        start = 5 * rng.randrange(8)
        for n in rng.sample(range(30), rng.randrange(1, 9)):
            own = {"id": f"{world}:{n}", "claim": rng.choice("12"), "project": rng.choice("pq")}
            own["file_born_us"] = 5 * number % 6
            items.append(seen(minute(start), f"{world}s{number}", **own, **random_call(rng, world)))
    return items


def assert_effects_follow_causes(rows):
    runs, instants, edges = set(), set(), set()
    sources = {(row["run"], row["at_us"]) for row in rows if row["kind"] == "run_event"}
    for row in rows:
        if row["origin"] == "transcript":
            assert row["run"] in runs, row
        if row["type"] == "opened":
            runs.add(row["run"])
        if row["kind"] == "run_event":
            instants.add((row["run"], row["at_us"]))
        elif row["type"] != "collision_ended":
            assert (row["run"], row["at_us"]) in instants & sources, row
        if row["type"] == "edge_added":
            edges.add((row["from"], row["edge"], row["to"]))
        if row["type"] == "edge_ended":
            assert (row["from"], row["edge"], row["to"]) in edges, row


def content(rows):
    by_id = {
        row["id"]: {k: v for k, v in row.items() if k not in ("seq", "id_hash", "origin")} for row in rows
    }
    assert len(by_id) == len(rows)
    return by_id


def check_against_reference(db, seed, monkeypatch):
    # Many small worlds share a store, since a query costs about the same for one as for all.
    rng = random.Random(seed)
    worlds = range(30)
    items = [item for world in worlds for item in random_world(rng, world)]
    links = [(f"{w}{child}", f"{w}{parent}") for w in worlds for child, parent in PARENTS.items()]
    rng.shuffle(items)
    rng.shuffle(links)
    if seed % 2:
        items.sort(key=lambda item: item["at_us"] if isinstance(item, dict) else item.at_us)
    if seed % 4 == 2:
        monkeypatch.setattr(update, "_BATCH_WEIGHT", 250)
        monkeypatch.setattr(reconcile, "_BULK_ROWS", 1)
    window = rng.choice([5, 10, 30])
    for step, now in enumerate([20, 40, 60, 100, 2000], start=1):
        if rng.random() < 0.15:
            window = rng.choice([5, 10, 90])
        known, linked = items[: len(items) * step // 4], dict(links[: len(links) * step // 4])
        old = len(items) * (step - 1) // 4
        batch = known[old:] + rng.sample(known[:old], min(old, 20))
        ingest(db, batch, linked, now, window)
        rows = journal(db)
        expected = {}
        for world in worlds:
            own = [item for item in known if world_of(item) == str(world)]
            expected |= expected_journal(own, linked, window * MINUTE, at(now))
        found = content(rows)
        assert [
            (found.get(id), expected.get(id)) for id in found | expected if found.get(id) != expected.get(id)
        ][:3] == []
        assert_effects_follow_causes([row for row in rows if row["kind"] != "call"])
    assert len({(row["type"], row.get("scope")) for row in rows if row["kind"] == "graph_event"}) == 6


def world_of(item):
    return item["harness"][2:] if isinstance(item, dict) else item.id.partition(":")[0]


@pytest.mark.slow
@pytest.mark.parametrize("seed", seeds(3))
def test_any_order_and_batching_gives_the_rows_of_the_reference(db, seed, monkeypatch):
    check_against_reference(db, seed, monkeypatch)


def busy_history():
    return [
        edit(0, "a#1", branch="f"),
        edit(1, "b#1", branch="f"),
        event(5, "a#1", "closed"),
        seen(2, "s", action="edit", paths=("a.py",)),
        seen(3, "s"),
    ]


@pytest.mark.slow
def test_rows_that_an_import_leaves_unchanged_keep_their_seq(db):
    ingest(db, busy_history())
    before = journal(db)
    assert ingest(db, busy_history()) == 0
    assert journal(db) == before

    ingest(db, [edit(4, "b#1", "b.py"), seen(4, "s")])
    after = journal(db)
    assert [(row["type"], minute_of(row)) for row in before if row not in after] == [
        ("closed", 33),
        ("edge_ended", 33),
    ]


@pytest.mark.slow
def test_an_exported_journal_gives_no_doubles(db):
    ingest(db, busy_history())
    exported = content(journal(db))
    assert ingest(db, list(exported.values())) == 0
    with scratch_store() as fresh:
        assert ingest(fresh, list(exported.values())) == len(exported)
        assert ingest(fresh, busy_history()) == 0
        assert content(journal(fresh)) == exported


def test_changing_the_presence_window_derives_again(db):
    ingest(db, [edit(0, "a#1"), edit(15, "b#1")])
    assert journal(db, "collision_started") == []
    ingest(db, [], window=20)
    assert [minute_of(row) for row in journal(db, "collision_started", "collision_ended")] == [15, 20]
    ingest(db, [], window=15)
    assert journal(db, "collision_started", "collision_ended") == []


@pytest.mark.slow
@pytest.mark.parametrize("stage", ["attribute_sessions", "derive_runs", "derive_collisions"])
def test_the_next_call_finishes_an_interrupted_one(tmp_path, monkeypatch, stage):
    work = getattr(update, stage)

    def interrupted(*arguments):
        work(*arguments)
        raise KeyboardInterrupt

    with open_store(tmp_path / "store", write=True) as store, monkeypatch.context() as patch:
        patch.setattr(update, stage, interrupted)
        with pytest.raises(KeyboardInterrupt):
            ingest(store, busy_history())
    with open_store(tmp_path / "store", write=True) as store:
        ingest(store, [])
        assert content(journal(store)) == expected_journal(busy_history(), {}, 10 * MINUTE, at(10_000))
