"""Bulk work and upkeep of the store, while hooks and senders wait for writes."""

import json

import pytest

from aggregates.admission import admitting, id_hash, last_seq
from fleet_memory.derive import admit
from fleet_memory.ingest import lines
from fleet_memory.ingest.native import batch
from harness_policy.store import checkpoints
from harness_policy.store.checkpoints import Checkpoints
from harness_policy.store.database import open_store
from harness_policy.store.sql import scalar, transaction
from harness_policy.times import HOUR
from policy_engine.live import engine
from policy_service.api.events import IngestRequest, SendRequest
from policy_service.runtime.writer import BULK_PAUSE_SECONDS, DEMAND_SECONDS, WriteQueue
from tests.policy_service.runtime.running import Clock, running
from tests.support import START, event, write_events, write_rule

pytestmark = pytest.mark.usefixtures("no_starters")


def ingest(live, folder, name, count):
    events = [event(second, id=f"{name}-{second}", run=f"{name}#{second % 3}") for second in range(count)]
    path = write_events(folder / f"{name}.jsonl", events)
    return live.api.events.ingest(IngestRequest(paths=[str(path)])).admitted


def test_the_writer_is_in_demand_for_a_while_after_an_urgent_write():
    now = [0]
    queue = WriteQueue(lambda: now[0])
    with queue.wait():
        assert not queue.is_in_demand()
    with queue.wait(urgent=True):
        assert queue.is_in_demand()
    now[0] = DEMAND_SECONDS
    assert not queue.is_in_demand()


@pytest.mark.parametrize(
    ("urgent", "seconds", "is_bulk"), [(False, 1, True), (True, 1, False), (False, 0, False)]
)
def test_more_bulk_work_is_expected_just_after_a_long_write(urgent, seconds, is_bulk):
    now = [0]
    queue = WriteQueue(lambda: now[0])
    with queue.wait(urgent):
        now[0] += seconds
    assert queue.expects_bulk() == is_bulk
    now[0] += BULK_PAUSE_SECONDS
    assert not queue.expects_bulk()


@pytest.mark.slow
def test_an_ingest_goes_in_slices_only_while_others_wait(home, tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "_BLOCK_BYTES", 1000)
    monkeypatch.setattr(batch, "_SLICE_BYTES", 1)
    batches = []
    monkeypatch.setattr(batch, "admit_native", lambda *given: batches.append(1) or admit.admit_native(*given))
    with running(home, Clock(START + HOUR)) as live:
        assert (ingest(live, tmp_path, "alone", 40), len(batches)) == (40, 1)
        with live.service.writing() as db, admitting(db, urgent=True):
            pass
        assert ingest(live, tmp_path, "beside", 40) == 40
        assert len(batches) > 3


@pytest.mark.slow
def test_an_id_filter_that_is_far_behind_rules_out_no_stored_id(home, tmp_path, monkeypatch):
    monkeypatch.setattr(admit, "_MOST_ADDED", 5)
    with running(home, Clock(START + HOUR)) as live, live.service.reading() as db:
        ids = live.service.intake.id_filter
        ingest(live, tmp_path, "many", 9)
        ids.refresh(db)
        assert ("many-8" in ids, "unknown" in ids) == (True, True)

        live.service.refill_id_filter()
        ingest(live, tmp_path, "few", 1)
        ids.refresh(db)
        assert ("many-8" in ids, "few-0" in ids, "unknown" in ids) == (True, True, False)

        seen = last_seq(db)
        ingest(live, tmp_path, "unseen", 1)
        assert [ids.absent_until([id_hash(each)]) for each in ("few-0", "unseen-0")] == [0, seen]


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "_DUE_BYTES", 2000)
    monkeypatch.setattr(checkpoints, "_MOST_UNMERGED", 6)
    with open_store(path := tmp_path / "journal.duckdb", write=True) as db:
        db.execute("CREATE TABLE numbers (n BIGINT); CHECKPOINT")
        yield db, Checkpoints(path)


@pytest.mark.parametrize(("unmerged", "in_demand"), [(4, False), (6, True)])
def test_row_groups_are_merged_when_nobody_waits_or_there_are_many(stored, unmerged, in_demand):
    db, policy = stored
    groups = "SELECT count(DISTINCT row_group_id) FROM pragma_storage_info('numbers')"
    for _ in range(unmerged):
        db.execute("INSERT INTO numbers VALUES (1)")
        assert not policy.is_due(in_demand=True)
        db.execute("INSERT INTO numbers FROM range(500)")
        assert policy.is_due(in_demand=True) and not policy.is_due(in_demand=True, commits=2)
        policy.write(db, in_demand=True)
    assert scalar(db, groups) == unmerged

    db.execute("INSERT INTO numbers VALUES (1)")
    assert policy.is_due(in_demand=False)
    policy.write(db, in_demand=in_demand)
    assert scalar(db, groups) < unmerged
    db.execute("INSERT INTO numbers VALUES (1)")
    assert not policy.is_due(in_demand=False)


def test_a_checkpoint_that_a_reader_prevents_is_put_off(stored):
    db, policy = stored
    db.execute("INSERT INTO numbers FROM range(500)")
    with db.cursor() as reader, transaction(reader):
        scalar(reader, "SELECT sum(n) FROM numbers")
        db.execute("UPDATE numbers SET n = 0")
        policy.write(db, in_demand=True)
        assert policy.is_due(in_demand=True)
    policy.write(db, in_demand=True)
    assert not policy.is_due(in_demand=True)


def test_the_live_event_after_much_history_is_still_prefiltered(home, tmp_path, monkeypatch):
    monkeypatch.setattr(engine, "_MOST_PREFILTERED", 10)
    monkeypatch.setattr(engine, "_MOST_BEHIND", 5)
    write_rule(home / "rules", 'event.tool == "bad"')
    with running(home, Clock(START + HOUR)) as live:
        live.api.events.send(SendRequest(lines=json.dumps(event(3600, id="first"))))
        ingest(live, tmp_path, "history", 40)
        queries, find_matches = [], engine.find_matches
        monkeypatch.setattr(engine, "find_matches", lambda *given: queries.append(1) or find_matches(*given))
        live.api.events.send(SendRequest(lines=json.dumps(event(3600, id="next"))))
        assert not queries
        live.api.events.send(SendRequest(lines=json.dumps(event(3600, id="last", tool="bad"))))
        assert queries
