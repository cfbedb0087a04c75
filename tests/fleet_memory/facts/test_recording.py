from dataclasses import replace

import pytest

from fleet_memory.facts import recording
from fleet_memory.facts.fact import Statement, Witness
from fleet_memory.facts.promotion import promote
from fleet_memory.facts.recall import recall
from fleet_memory.facts.recording import assert_fact, retract, vote_fact
from fleet_memory.facts.store import count_commits
from harness_policy.errors import RefusedError, UsageError
from harness_policy.times import DAY
from tests.fleet_memory.facts.fleet import SLOW, agent, repo, say
from tests.support import START

RESPELT = Statement.of("tool:pytest", "slow", " takes TEN\u200b minutes\n without -x. ")


def saying(value, subject="tool:x"):
    return Statement.of(subject, "slow", str(value))


def test_a_repeat_is_a_vote_and_a_run_has_one(fleet):
    first, second, third = (say(fleet.store, agent(n), RESPELT if n > 1 else SLOW) for n in (1, 2, 2))
    assert [each.outcome for each in (first, second, third)] == ["recorded", "voted", "unchanged"]
    assert first.fact == second.fact == third.fact
    with pytest.raises(RefusedError, match="one vote"):
        vote_fact(fleet.store, agent(2), first.fact, "contradict")
    assert len(fleet.events()) == 2


def test_a_run_has_limits(fleet, monkeypatch):
    monkeypatch.setattr(recording, "MAX_FACTS_PER_RUN", 2)
    monkeypatch.setattr(recording, "MAX_VOTES_PER_RUN", 1)
    for run, value in ((1, "a"), (1, "b"), (2, "c"), (2, "a")):
        say(fleet.store, agent(run), saying(value))
    with pytest.raises(RefusedError, match="2 facts at most"):
        say(fleet.store, agent(1), saying("d"))
    with pytest.raises(RefusedError, match="1 votes at most"):
        say(fleet.store, agent(2), saying("b"))


@pytest.mark.parametrize(
    ("subject", "predicate", "value", "said"),
    [
        ("pytest", "slow", "x", "no node id"),
        ("tool:x", "flakey", "x", 'did you mean "flaky"'),
        ("tool:x", "slow", " \u200b.", "empty"),
        ("tool:x", "slow", "x" * 281, "281 characters"),
        ("tool:x", "slow", "\udcff", "UTF-8"),
        ("tool:" + "é" * 600, "slow", "x", "1,024 bytes"),
    ],
)
def test_a_bad_statement_is_refused(subject, predicate, value, said):
    with pytest.raises(UsageError, match=said):
        Statement.of(subject, predicate, value)


@pytest.mark.parametrize(("evidence", "life"), [(["run:h#1"], 30 * DAY), ([], 7 * DAY)])
def test_an_unanchored_fact_lives_from_its_last_counted_support(fleet, evidence, life):
    fact = say(fleet.store, agent(1), evidence=evidence).fact
    fleet.wait(5 * DAY)
    say(fleet.store, agent(2))
    fleet.wait(life - 1)
    recall(fleet.store, agent(3))
    say(fleet.store, agent(3))
    assert fleet.fact(fact).status == "live"
    fleet.wait(1)
    assert (fleet.events()[-1], recall(fleet.store, agent(4))) == (
        ("status_changed", "ended", "expired"),
        ([], 0),
    )


def test_a_retracted_fact_cannot_be_asserted_back_for_ninety_days(fleet):
    fact = say(fleet.store, agent(1)).fact
    retract(fleet.store, assert_fact(fleet.store, SLOW, "fleet").id)
    assert fleet.fact(fact).status == "retracted"
    fleet.wait(90 * DAY - 1)
    for attempt in (
        lambda: say(fleet.store, agent(2, "b"), RESPELT),
        lambda: assert_fact(fleet.store, RESPELT, "fleet"),
        lambda: vote_fact(fleet.store, agent(2), fact, "support"),
        lambda: promote(fleet.store, fact),
    ):
        with pytest.raises(RefusedError, match="retracted"):
            attempt()
    fleet.wait(1)
    assert say(fleet.store, agent(2)).outcome == "recorded"


def test_the_operators_fact_takes_no_votes_and_does_not_age(fleet):
    fact = assert_fact(fleet.store, SLOW, f"project:{repo('a')}")
    assert assert_fact(fleet.store, RESPELT, fact.scope).id == fact.id
    assert say(fleet.store, agent(1)).outcome == "unchanged"
    assert say(fleet.store, agent(2, "b")).outcome == "recorded"
    with pytest.raises(RefusedError, match="only an asserted fact"):
        vote_fact(fleet.store, agent(1), fact.id, "support")
    fleet.wait(400 * DAY)
    assert [item.kind for item in recall(fleet.store, agent(3))[0]] == ["operator"]


def test_the_operator_renews_a_suspect_fact_by_asserting_it_again(fleet):
    fact = assert_fact(fleet.store, SLOW, f"project:{repo('a')}", ["a.py"])
    assert count_commits(fleet.store.db, fact.id, 12, START)
    assert_fact(fleet.store, SLOW, fact.scope)
    (item,), _ = recall(fleet.store, agent(1))
    assert (item.id, item.status, item.confidence, item.anchors) == (fact.id, "live", 1, ["a.py"])


def test_an_agent_neither_sees_nor_touches_another_projects_facts(fleet):
    fact = say(fleet.store, agent(1), anchors=["secret/plan.py:1-9"]).fact
    stranger = agent(2, "b")
    assert recall(fleet.store, stranger) == recall(fleet.store, stranger, query=fact, limit=0) == ([], 0)
    with pytest.raises(RefusedError, match="there is no fact"):
        vote_fact(fleet.store, stranger, fact, "contradict")
    for keys in ({"repo": repo("a")}, {"statement": saying("x", f"repo:{repo('a')}"), "repo": repo("b")}):
        with pytest.raises(RefusedError, match="has not worked in"):
            say(fleet.store, stranger, **keys)

    say(fleet.store, agent(3, "c"))
    (shared,), _ = recall(fleet.store, agent(4, "c"))
    promote(fleet.store, fact)
    (promoted,), _ = recall(fleet.store, stranger)
    for item in (shared, promoted):
        assert not any(word in item.model_dump_json() for word in ("acme/a", "secret", "h#1", "ant-2"))
    (own,), _ = recall(fleet.store, agent(5))
    assert (own.anchors, own.source) == (["secret/plan.py:1-9"], "h#1 ant-2")


def test_a_caller_without_a_run_cannot_write_and_is_not_served_what_it_could_vote_on(fleet):
    say(fleet.store, agent(1))
    nobody = Witness("", (repo("a"),))
    with pytest.raises(RefusedError, match="cannot be tied to a run"):
        say(fleet.store, nobody)
    assert recall(fleet.store, nobody) == ([], 0)


def test_recall_ranks_by_words_and_exposes_only_what_it_serves(fleet):
    for value in ("Cache misses on CI", "cache 100%_warm", "unrelated"):
        say(fleet.store, agent(1), saying(value))
    items, more = recall(fleet.store, agent(2), query="CACHE misses", limit=1)
    assert ([item.text for item in items], more) == (["tool:x slow: Cache misses on CI"], 1)
    assert say(fleet.store, agent(2), saying("cache 100%_warm")).counted
    assert len(recall(fleet.store, agent(3), query="%_ '")[0]) == 1
    assert [item.text for item in recall(fleet.store, agent(3), query="`Missing`?")[0]] == [items[0].text]
    assert recall(fleet.store, agent(3), subject="tool:y") == ([], 0)
    assert recall(replace(fleet.store, now=START + 30 * DAY), agent(3)) == ([], 0)
