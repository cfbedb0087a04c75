from dataclasses import replace

import pytest

from fleet_memory.facts.fact import Statement
from fleet_memory.facts.promotion import promote, reconsider_all, tell
from fleet_memory.facts.recall import recall
from fleet_memory.facts.recording import retract, vote_fact
from fleet_memory.facts.reverify import end_suspect, renew_suspect, suspect_queue
from fleet_memory.facts.store import count_commits, end_fact, make_suspect
from fleet_memory.facts.support import Promotion, votes_on
from harness_policy.errors import RefusedError
from harness_policy.times import DAY, HOUR
from tests.fleet_memory.facts.fleet import agent, corroborate, say

LIVE, PENDING, PROMOTED = ("live", "project"), ("pending_promotion", "project"), ("live", "fleet")
CONSOLIDATOR = agent(50, consolidator=True)


def tally(fleet, fact):
    return fleet.store.weigher().tally(votes_on(fleet.store.db, [fact])[fact])


@pytest.mark.parametrize(
    ("runs", "bar", "state"),
    [
        ("a:ant-2 b:bee-2 b:ant-2", {}, PENDING),
        ("a:ant-2 b:ant-2 c:ant-1 d:ant-2", {}, LIVE),
        ("a:ant-2 b:ant-2 c:ant-1 d:ant-2", {"min_score": 1.0}, LIVE),
        ("a:ant-2 b:ant-2 c:ant-1 d:ant-2", {"min_score": 1.0, "min_families": 1}, PENDING),
        ("a:ant-2 a:bee-2 a:ant-2", {}, LIVE),
        ("a:ant-2 b:bee-2", {}, LIVE),
        ("a:ant-2 b:bee-1 b:ant-2", {}, PENDING),  # exactly 1.5
        ("a:ant-2 b:bee-new b:ant-2", {}, LIVE),  # 1.25
        ("a:ant-2 b:other b:another c:", {}, LIVE),  # 1.75, but of one known family
    ],
)
def test_each_threshold_must_be_met(fleet, runs, bar, state):
    store = replace(fleet.store, promotion=Promotion(**bar))
    for number, each in enumerate(runs.split()):
        fact = say(store, agent(number, *each.split(":"))).fact
    assert fleet.state(fact) == state


def test_a_run_that_was_shown_the_fact_does_not_count_nor_does_its_resumed_session(fleet):
    fact = say(fleet.store, agent(1)).fact
    say(fleet.store, agent(2, "b", "bee-2"))
    recall(fleet.store, agent(3, session="s"))
    assert not say(fleet.store, agent(3)).counted
    assert not vote_fact(fleet.store, agent(4, session="s"), fact, "support", evidence=["run:h#4"]).counted
    assert fleet.state(fact) == LIVE
    assert say(fleet.store, agent(5, session="other")).counted
    assert fleet.state(fact) == PENDING


def test_an_ended_fact_cannot_be_echoed_by_a_run_that_saw_it(fleet):
    fact = say(fleet.store, agent(1)).fact
    recall(fleet.store, agent(2))
    assert end_fact(fleet.store.db, fact, "reverted", fleet.store.now)
    again = say(fleet.store, agent(2))
    assert (again.outcome, again.counted) == ("recorded", False)


def test_the_window_starts_only_when_the_operator_is_told(fleet):
    fact = corroborate(fleet.store)
    fleet.wait(73 * HOUR)
    assert fleet.state(fact) == PENDING
    tell(fleet.store, [fact])
    fleet.wait(72 * HOUR - 1)
    tell(fleet.store, [fact])
    assert fleet.state(fact) == PENDING
    fleet.wait(1)
    assert fleet.state(fact) == PROMOTED
    assert fleet.events("type, previous_status, status, reason, run") == [
        ("recorded", "", "live", "", "h#1"),
        ("voted", "", "live", "", "h#2"),
        ("voted", "", "live", "", "h#3"),
        ("status_changed", "live", "pending_promotion", "corroborated", ""),
        ("status_changed", "pending_promotion", "live", "promoted", ""),
    ]


def test_the_window_pauses_while_the_fact_is_suspect(fleet):
    fact = corroborate(fleet.store, anchors=["a.py:1-2"])
    tell(fleet.store, [fact])
    fleet.wait(70 * HOUR)
    assert make_suspect(fleet.store.db, fact, "anchor_changed", fleet.store.now)
    fleet.wait(10 * DAY)
    assert not make_suspect(fleet.store.db, fact, "anchor_changed", fleet.store.now)
    with pytest.raises(RefusedError, match="is suspect"):
        promote(fleet.store, fact)
    assert renew_suspect(fleet.store, CONSOLIDATOR, fact) == "pending_promotion"
    fleet.wait(2 * HOUR - 1)
    assert fleet.state(fact) == PENDING
    fleet.wait(1)
    assert fleet.state(fact) == PROMOTED


def test_a_contradiction_takes_it_back_and_the_operator_must_be_told_anew(fleet):
    fact = corroborate(fleet.store)
    tell(fleet.store, [fact])
    vote_fact(fleet.store, agent(4, model="other"), fact, "contradict", evidence=["run:h#4"])
    assert (tally(fleet, fact).score, fleet.state(fact)) == (1.75, PENDING)
    vote_fact(fleet.store, agent(5, model="bee-1"), fact, "contradict", evidence=["run:h#5"])
    assert (tally(fleet, fact).score, fleet.state(fact)) == (1.25, LIVE)
    reconsider_all(replace(fleet.store, promotion=Promotion(min_score=1.0)))
    fleet.wait(4 * DAY)
    assert fleet.state(fact) == PENDING


def test_only_the_operator_promotes_an_untrusted_fact(fleet):
    fact = corroborate(fleet.store, evidence=[])
    assert fleet.state(fact) == LIVE
    say(fleet.store, agent(4))
    tell(fleet.store, [fact])
    fleet.wait(6 * DAY)
    assert fleet.state(fact) == PENDING
    promote(fleet.store, fact)
    assert fleet.state(fact) == PROMOTED


def test_a_long_wait_settles_in_the_order_in_which_things_fell_due(fleet):
    early, late = corroborate(fleet.store), corroborate(fleet.store, Statement.of("tool:x", "slow", "late"))
    tell(fleet.store, [early])
    fleet.store = replace(fleet.store, now=fleet.store.now + 29 * DAY)
    tell(fleet.store, [late])
    fleet.wait(60 * DAY)
    assert (fleet.state(early), fleet.state(late)) == (("ended", "fleet"), ("ended", "project"))
    assert fleet.fact(late).until_us == fleet.fact(late).since_us + 30 * DAY


def test_a_familys_record_follows_promotions_and_retractions(fleet):
    fact = corroborate(fleet.store)
    promote(fleet.store, fact)
    assert fleet.store.weigher().record("ant") == pytest.approx(5 / 6 / 0.8)
    retract(fleet.store, fact)
    retract(fleet.store, fact)
    weigher = fleet.store.weigher()
    assert [weigher.record(each) for each in ("ant", "bee", "")] == pytest.approx([4 / 6 / 0.8] * 2 + [1])


def test_twelve_commits_make_a_fact_suspect_and_time_does_not(fleet):
    fact = say(fleet.store, agent(1), anchors=["a.py"]).fact
    fleet.wait(1000 * DAY)
    assert not count_commits(fleet.store.db, fact, 11, fleet.store.now)
    assert count_commits(fleet.store.db, fact, 1, fleet.store.now)
    (item,), _ = recall(fleet.store, agent(2))
    assert (item.status, item.confidence) == ("suspect", round(0.9**12 / 2, 3))
    renew_suspect(fleet.store, CONSOLIDATOR, fact, anchors=["b.py:3"])
    (item,), _ = recall(fleet.store, agent(2))
    assert (item.status, item.confidence, item.anchors) == ("live", 1, ["b.py:3-3"])


def test_a_consolidator_takes_the_five_oldest(fleet):
    facts = [say(fleet.store, agent(1), Statement.of("tool:x", "slow", str(n))).fact for n in range(6)]
    for age, fact in enumerate(facts):
        make_suspect(fleet.store.db, fact, "anchor_changed", fleet.store.now - age)
    with pytest.raises(RefusedError, match="consolidators"):
        end_suspect(fleet.store, agent(2), facts[5])
    assert suspect_queue(fleet.store, agent(3, "b", consolidator=True)) == []
    with pytest.raises(RefusedError, match=f"next are {facts[5]}"):
        end_suspect(fleet.store, CONSOLIDATOR, facts[0])
    assert {end_suspect(fleet.store, CONSOLIDATOR, fact) for fact in facts[1:]} == {"ended"}
    with pytest.raises(RefusedError, match="none is left"):
        end_suspect(fleet.store, CONSOLIDATOR, facts[0])
