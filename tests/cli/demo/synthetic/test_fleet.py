import json
from collections import Counter, defaultdict
from datetime import datetime
from itertools import pairwise

import pytest

from aggregates.schema import FIELDS, fields_of_type
from cli.demo.synthetic import fleet
from cli.demo.synthetic.fleet import END, write_fleet
from harness_policy.errors import UsageError
from harness_policy.times import DAY, to_micros

SMALL = {"events": 1000, "harnesses": 4, "days": 1, "end": END, "seed": 1}


def lines_of(path, **changes):
    write_fleet(path, **SMALL | changes)
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture(scope="module")
def events(tmp_path_factory):
    return lines_of(tmp_path_factory.mktemp("fleet") / "fleet.jsonl", events=30_000, harnesses=10, days=3)


@pytest.fixture(scope="module")
def runs(events):
    by_run = defaultdict(list)
    for event in events:
        by_run[event["run"]].append(event)
    return list(by_run.values())


def test_the_seed_alone_decides_the_content(tmp_path):
    path = tmp_path / "fleet.jsonl"
    assert lines_of(path) == lines_of(path) != lines_of(path, seed=2)


def test_writing_in_batches_changes_nothing(tmp_path, monkeypatch):
    whole = lines_of(tmp_path / "fleet.jsonl", events=5000)
    monkeypatch.setattr(fleet, "_BATCH", 100)
    assert lines_of(tmp_path / "fleet.jsonl", events=5000) == whole


@pytest.mark.slow
def test_the_count_is_exact_wherever_the_last_run_is_cut(tmp_path):
    path = tmp_path / "fleet.jsonl"
    for count in range(1000, 1060):
        write_fleet(path, **SMALL | {"events": count})
        text = path.read_text()
        assert text.count("\n") - text.count('"type":"call"') == count
        assert text.count('"opened"') == text.count('"closed"')


@pytest.mark.slow
def test_events_are_distinct_ordered_and_within_the_days(events):
    times = [to_micros(datetime.fromisoformat(event["at"])) for event in events]
    assert times == sorted(times)
    assert END - 3 * DAY <= times[0] < times[-1] <= END
    assert 0.01 < 1 - len(set(times)) / len(times) < 0.1
    assert len({event["id"] for event in events}) == len(events) > 30_000
    assert len({event["harness"] for event in events}) == 10


def test_events_use_only_their_types_fields_and_values(events):
    for event in events:
        assert set(event) <= {"at", *fields_of_type(event["type"])}
    for name in ("action", "result", "mark", "outcome"):
        assert {event[name] for event in events if name in event} <= set(FIELDS[name].values)


def test_runs_open_and_close_and_only_supervised_ones_have_an_outcome(runs):
    assert {(run[0]["type"], run[-1]["type"]) for run in runs} == {("opened", "closed")}
    assert {("unsupervised" in run[-1], "outcome" in run[-1]) for run in runs} == {
        (True, False),
        (False, True),
    }


def test_a_flagged_call_follows_its_attempt(runs):
    flagged = [
        (before, event)
        for run in runs
        for before, event in pairwise(run)
        if event["type"] == "tool" and set(event.get("flags", ())) - {"code-edit"}
    ]
    assert flagged
    for before, event in flagged:
        assert (before["type"], before["digest"], before["flags"]) == (
            "attempt",
            event["digest"],
            event["flags"],
        )


def test_every_call_has_one_start_with_its_commands_and_model(runs):
    for run in runs:
        calls = [(before, event) for before, event in pairwise(run) if event["type"] == "tool"]
        for start, call in calls:
            assert start["type"] in ("call", "attempt")
            assert (start.get("commands"), start["model"]) == (call.get("commands"), call["model"])
            assert {each.split()[0] for each in call.get("commands", ())} == {
                each.split()[0] for each in call.get("programs", ())
            }


def test_a_runs_cost_is_on_its_calls_or_on_its_close_and_never_on_both(runs):
    payers = {frozenset(event["type"] for event in run if "cost_cents" in event) for run in runs}
    assert payers - {frozenset()} == {frozenset({"tool"}), frozenset({"closed"})}


def test_runs_with_early_signs_fail_more_often(runs):
    ends = {True: Counter(), False: Counter()}
    for run in runs:
        if "outcome" in run[-1]:
            compacted = any(event.get("mark") == "compaction" for event in run)
            ends[compacted][run[-1]["outcome"] == "success"] += 1
    assert ends[True][False] / ends[True].total() > 3 * ends[False][False] / ends[False].total()


@pytest.mark.parametrize("change", [{"events": 999}, {"harnesses": 3}, {"days": 0}])
def test_a_fleet_too_small_for_the_incidents_is_refused(tmp_path, change):
    with pytest.raises(UsageError, match="at least 1,000 events"):
        write_fleet(tmp_path / "fleet.jsonl", **SMALL | change)
