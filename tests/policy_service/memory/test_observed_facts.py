from dataclasses import replace

import pytest

from harness_policy.errors import RefusedError
from policy_service.api.facts import FactFilter, FactId, FactQuery, FactService, Retraction
from policy_service.config.access import Caller
from policy_service.runtime.workspace import Workspace
from tests.policy_service.memory.agents import APP, SECRET, agent, check


def passing(command):
    return check("ok") | {"commands": [command], "programs": [command.split()[0]]}


@pytest.fixture
def worker(live):
    commands = ["pytest --wombat", "ruff check", "mypy", "go build ./..."]
    return agent(live, "h#1").does(*map(passing, commands))


@pytest.mark.slow
def test_a_repo_s_own_agents_are_told_first_how_to_run_each_check(live, worker):
    worker.records("how I run the tests does not matter", predicate="slow")
    for query, command in {
        "how do I run the tests": "pytest --wombat",
        "How do I run the linter?": "ruff check",
        "how do I check types": "mypy",
        "how to build this repo": "go build ./...",
    }.items():
        first = worker.ask("recall", query=query).items[0]
        assert (first.kind, first.untrusted) == ("observed", True) and f"`{command}`" in first.text
    assert "wombat" not in agent(live, "vault#1", SECRET).ask("recall", query="tests wombat").text
    assert "takes no votes" in worker.ask("vote_fact", id=first.id, stance="support").text
    assert live.rows("SELECT id FROM journal WHERE fact_kind = 'observed'") == []


def test_the_operator_gets_the_text_on_asking_and_no_tcp_caller_gets_the_facts(live, worker):
    asked = FactFilter(observed=True, commands="if_allowed")
    assert "wombat" in live.api.facts.listing(asked).model_dump_json()
    plain = live.api.facts.listing(FactFilter(observed=True))
    assert len(plain.facts) == 4 and "wombat" not in plain.model_dump_json()
    remote = FactService(replace(Workspace.of(live.service), caller=Caller(tier="control")))
    assert remote.listing(asked).facts == remote.recall(FactQuery(repo=APP, commands="yes")).facts == []


def test_a_retracted_one_is_served_no_more_and_leaves_no_text(live, worker):
    fact = worker.ask("recall", query="tests").items[0].id
    assert "wombat" in live.api.facts.show(FactId(id=fact, commands="yes")).fact.value
    with pytest.raises(RefusedError, match="stays in its repo"):
        live.api.facts.promote(FactId(id=fact))
    assert live.api.facts.retract(Retraction(id=fact)).status == "retracted"
    assert "wombat" not in worker.ask("recall", query="tests").text + str(live.rows("FROM facts"))
