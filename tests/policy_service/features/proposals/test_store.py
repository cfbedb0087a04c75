from dataclasses import replace

import pytest

from harness_policy.errors import RefusedError
from harness_policy.times import DAY
from policy_service.api.groups import Api
from policy_service.api.operation import DeniedError
from policy_service.api.proposals import ProposalFilter, ProposalName
from policy_service.config.access import Caller
from policy_service.features.fires import FiresRequest
from policy_service.features.proposals import intake
from policy_service.features.proposals.models import ProposalDraft
from policy_service.runtime.workspace import Workspace
from tests.policy_service.features.proposals.drafts import draft
from tests.policy_service.runtime.running import running

TESTS = """
[[case]]
name = "a call"
events = [{{ at = "0s", type = "tool", tool = "a", fires = {fires} }}]
"""


@pytest.fixture
def live(home):
    (home / "policy.toml").write_text(
        f'[memory.rules]\nshadow_period = "0s"\nenforce = ["listed", "pinned@{"0" * 16}"]\n'
    )
    with running(home) as service:
        service.send(id="e1", run="fleet#1", harness="fleet", tool="a")
        yield service


def store_of(live, **caller):
    return Api(replace(Workspace.of(live.service), caller=Caller(**caller) if caller else None)).proposals


def reasons(answer):
    assert answer.stored == (not answer.refusals)
    return [each.reason for each in answer.refusals]


def states(store):
    return [(each.rule, each.state) for each in store.listing(ProposalFilter(only_waiting=False)).proposals]


@pytest.mark.slow
def test_each_fault_is_refused_by_name(live):
    store = store_of(live)
    for given, expected in [
        (draft("a", level="hold"), ["invalid_level"]),
        (draft("a", level="stop"), ["invalid_level"]),
        (draft("a", level="hold", target="fleet"), ["invalid_level", "invalid_rule"]),
        (draft("a", level="loud"), ["invalid_rule"]),
        (draft("a", when="event.nothing"), ["invalid_rule"]),
        (draft("../a"), ["invalid_rule"]),
        (draft("a", text="not toml"), ["invalid_rule"]),
        (draft("a", text="level = [1]\nname = 1"), ["invalid_rule"]),
        (draft("a", text=draft("a").text + "# \ud800"), ["invalid_rule"]),
        (draft("a", text=draft("a").text + "#" + "é" * 40_000), ["invalid_rule"]),
        (draft("a", tests="not toml"), ["invalid_tests"]),
        (draft("a", tests=TESTS.format(fires="false")), ["invalid_tests"]),
        (draft("listed"), ["enforced_name"]),
        (draft("pinned"), ["enforced_name"]),
        (draft("a", rationale=" \n"), ["invalid_rationale"]),
        (draft("a", rationale="x" * 2001), ["invalid_rationale"]),
        (draft("a", rationale="\ud800"), ["invalid_rationale"]),
        (draft("a", evidence=[]), ["invalid_evidence"]),
        (draft("a", evidence=["e1"] * 51), ["invalid_evidence"]),
        (draft("a", evidence=["e1", "invented"]), ["unknown_evidence"]),
        (draft("a", evidence=[""]), ["unknown_evidence"]),
        (draft("a", evidence=["\ud800"]), ["unknown_evidence"]),
    ]:
        answer = store.store(given)
        assert (set(reasons(answer)), answer.backtest) == (set(expected), None), answer
    assert states(store) == []
    (refusal,) = store.store(draft("a", evidence=["e1", "invented"])).refusals
    assert refusal.message.endswith("the id 'invented'")
    most = draft("a", rationale="x" * 2000, evidence=["e1", "fleet#1"] * 25, tests=TESTS.format(fires="true"))
    assert store.store(most).stored


def test_a_dry_run_measures_and_keeps_nothing(live):
    store = store_of(live)
    answer = store.store(draft("a", dry_run=True))
    assert (answer.stored, answer.refusals, answer.backtest.fires, answer.backtest.targets) == (
        False,
        [],
        1,
        1,
    )
    assert answer.backtest.in_words.startswith("1 fire, 1 a day, on 1 run.")
    early = store.store(draft("a", dry_run=True, evidence=[]))
    assert (reasons(early), early.backtest) == (["invalid_evidence"], answer.backtest)
    assert states(store) == []


@pytest.mark.slow
def test_the_author_is_the_caller(live):
    with pytest.raises(ValueError, match="run"):
        ProposalDraft(text="", run="someone#1")
    callers = {"a": {"miner_run": "miner#1"}, "b": {"tier": "control"}, "c": {}}
    for name, caller in callers.items():
        store_of(live, **caller).store(draft(name))
    listed = store_of(live, tier="read").listing(ProposalFilter()).proposals
    assert [(each.author, each.run) for each in listed] == [
        ("miner", "miner#1"),
        ("token", ""),
        ("service", ""),
    ]
    assert all(each.untrusted for each in listed)
    with pytest.raises(DeniedError):
        store_of(live, tier="read").store(draft("d"))
    with pytest.raises(DeniedError):
        store_of(live, tier="read").discard(ProposalName(rule="a"))


@pytest.mark.slow
def test_ten_a_run_and_fifty_waiting(live, monkeypatch):
    first, second = store_of(live, miner_run="m#1"), store_of(live, miner_run="m#2")
    assert [reasons(first.store(draft(f"r{n}"))) for n in range(11)] == [[]] * 10 + [["run_limit"]]
    first.discard(ProposalName(rule="r0"))
    assert reasons(first.store(draft("r10"))) == ["run_limit"]
    with live.service.reading() as db:
        db.execute(
            "INSERT INTO proposals SELECT p.* REPLACE (100 + n AS id, 'f' || n AS rule, '' AS run) "
            "FROM proposals p, range(40) t(n) WHERE id = 2"
        )
    backtest = intake._backtest

    def overtaken(*arguments):
        monkeypatch.undo()
        assert second.store(draft("fiftieth")).stored
        return backtest(*arguments)

    monkeypatch.setattr(intake, "_backtest", overtaken)
    assert reasons(second.store(draft("late"))) == ["waiting_limit"]
    assert len(second.listing(ProposalFilter()).proposals) == 50
    second.discard(ProposalName(rule="r1"))
    assert second.store(draft("late")).stored


@pytest.mark.slow
def test_names_and_expressions_are_not_stored_twice(live, home):
    first, second = store_of(live, miner_run="m#1"), store_of(live, miner_run="m#2")
    first.store(draft("a", "x"))
    assert reasons(second.store(draft("a", "y"))) == ["name_taken"]
    assert reasons(second.store(draft("b", "x"))) == ["duplicate"]
    assert first.store(draft("a", "y")).stored
    assert first.get(ProposalName(rule="a")).text == draft("a", "y").text
    first.discard(ProposalName(rule="a"))
    assert reasons(second.store(draft("b", "y"))) == ["duplicate"]
    assert second.store(draft("c", "z")).stored
    (home / "rules").mkdir(exist_ok=True)
    (home / "rules/copied.toml").write_text(draft("copied", "z").text)
    assert states(first) == [("a", "replaced"), ("a", "discarded"), ("c", "loaded")]
    assert 'loaded rule "copied"' in second.store(draft("d", "z")).refusals[0].message
    with pytest.raises(RefusedError, match="is loaded, not waiting"):
        first.discard(ProposalName(rule="c"))


@pytest.mark.slow
def test_a_stored_proposal_never_fires(live, home):
    def fires():
        live.service.reload()
        live.send(run="fleet#2", harness="fleet", tool="a")
        return live.api.live.fires(FiresRequest()).fires

    store = store_of(live)
    assert store.store(draft("a")).backtest.fires == 1
    live.clock.now += 8 * DAY
    assert fires() == []
    assert ("a",) not in live.rows("SELECT rule FROM rule_versions")
    # The same text does fire once it is loaded, and that fire can be cited.
    (home / "rules").mkdir(exist_ok=True)
    (home / "rules/a.toml").write_text(store.get(ProposalName(rule="a")).text)
    (fire,) = fires()
    assert store.store(draft("b", evidence=[fire.id])).stored
