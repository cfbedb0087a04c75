"""A streak's reset lowers its ceiling, which must never hide a fire."""

import json

import duckdb
import pytest

from aggregates.admission import LiveCursor, admitting, append, append_history, remove
from harness_policy.times import MINUTE, SECOND
from policy_engine.live.fire_log import logged_fires
from policy_engine.live.prefilter import UpperBound
from policy_engine.live.running import Policy
from policy_engine.rules.catalog import Entry
from policy_engine.rules.load import load_rule
from policy_engine.rules.source import RuleText
from policy_service.runtime.writer import Writer
from tests.support import START, make_rule, row, rows_query, rule_text, store_rows

NOW = START + 10 * SECOND
THIRD_RED = """count_since({"run": event.run, "result": "failed"}, {"run": event.run, "result": "ok"},
                           duration("1h")) >= 3"""
_RESULTS = {"r": "failed", "g": "ok"}


class Streak:
    """Each letter is a call, red or green. An event's id is its number."""

    def __init__(self, db):
        file = load_rule(RuleText(path="r.toml", text=rule_text(THIRD_RED)))
        self.db, self.sent, self.now = db, 0, NOW
        self.writer = Writer(db, Policy((Entry("local", file, False),), (), 0), lambda: self.now)

    def add(self, letters, at=NOW, appending=append):
        rows = [
            row(at, run="h#1", result=_RESULTS[letter], id=str(number), ordinal=number)
            for number, letter in enumerate(letters, self.sent + 1)
        ]
        self.sent += len(rows)
        with admitting(db := LiveCursor(self.db, self.writer)):
            appending(db, rows_query(), "native", {"rows": json.dumps(rows)})

    def fired(self):
        return [int(fire.event_id) for fire in logged_fires(self.db)]


@pytest.mark.parametrize(
    ("turns", "fired"), [("rr rg", 3), ("rrgr r r", 6), ("rgrgr rr", 7), ("rr g rrr", 6)]
)
def test_a_reset_takes_away_only_what_came_before_it(db, turns, fired):
    streak = Streak(db)
    for letters in turns.split():
        streak.add(letters)
    assert streak.fired() == [fired]


def test_a_reset_that_is_derived_away_gives_the_streak_back(db):
    streak = Streak(db)
    streak.add("rrg")
    streak.add("r")
    with admitting(cursor := LiveCursor(db, streak.writer)):
        remove(cursor, "result = 'ok'")
    streak.add("r")
    assert streak.fired() == [5]


def test_a_late_reset_spares_the_rows_after_its_time(db):
    streak = Streak(db)
    streak.add("rr")
    streak.add("g", NOW - MINUTE, append_history)
    streak.add("g", NOW - 2 * MINUTE, append_history)
    streak.writer.catch_up(db)
    streak.add("r")
    assert streak.fired() == [5]


def test_a_rule_whose_upper_bound_cannot_be_counted_again_is_suspended(db, monkeypatch):
    def exhausted(*_):
        raise duckdb.OutOfMemoryException

    streak = Streak(db)
    monkeypatch.setattr(UpperBound, "count", exhausted)
    streak.now += 2 * MINUTE
    for _ in range(2):
        streak.writer.catch_up(db)
    assert [name for name, _ in streak.writer.suspended] == ["r"]


def test_an_upper_bound_falls_after_a_reset_but_keeps_rows_dated_ahead_of_it(db):
    def call(letter, at, run):
        return row(at, run=run, result=_RESULTS[letter]) | {"time_us": at, "live": True}

    ceiling = UpperBound(make_rule(THIRD_RED).program.aggregates[0])
    store_rows(db, [call(letter, START + at, "h#1") for at, letter in enumerate("rrgr")])
    ceiling.count(db, NOW)
    assert ceiling.at({"run": "h#1"}) == 1

    ceiling.add([call("g", NOW, "h#1"), call("r", NOW + 5, "h#2") | {"live": False}, call("g", NOW, "h#2")])
    ceiling.add([])
    assert [ceiling.at({"run": run}) for run in ("h#1", "h#2")] == [0, 1]
