import json
import os
import sys
from dataclasses import replace

import pytest

from fleet_memory.facts.recording import vote_fact
from harness_policy.times import DAY, HOUR, MINUTE
from policy_service.api import facts
from policy_service.api.facts import Assertion, FactFilter, FactId, FactIds, FactPaging, Retraction
from policy_service.api.groups import Api
from policy_service.api.operation import DeniedError
from policy_service.api.rules import BacktestRequest
from policy_service.config.access import Caller
from policy_service.config.home import Home
from policy_service.features.facts import DIGEST_PAUSE, FactUpkeep, open_facts
from policy_service.features.fires import FiresRequest
from policy_service.processes.registry import register_agent
from policy_service.runtime.workspace import Workspace
from tests.fleet_memory.facts.fleet import WEIGHTS, agent, corroborate
from tests.policy_service.runtime.running import Clock, running
from tests.policy_service.workflows.remotes import Checkout, configure, sync_only
from tests.support import write_rule


@pytest.fixture
def origin(home, tmp_path):
    """A policy repo with weights, synced."""
    checkout = Checkout(tmp_path / "origin")
    checkout.commit({"weights/models.toml": "\ufeff" + WEIGHTS.replace("\n", "\r\n")})
    configure(home, team=checkout.path)
    sync_only(home)
    return checkout


def pending_fact(workspace):
    with open_facts(workspace) as store:
        return corroborate(store)


@pytest.mark.slow
def test_without_a_service_a_listing_starts_the_window_and_the_next_call_settles_it(home, origin):
    workspace = Workspace(Home.at(home), now=(clock := Clock()))
    api, fact = Api(workspace).facts, pending_fact(workspace)
    clock.now += 73 * HOUR
    assert api.pending(FactPaging(tell=False)).facts[0].veto.state == "untold"
    assert api.listing(FactFilter(predicate="flaky")).facts == []
    dashboard = Api(replace(workspace, caller=Caller(tier="read"))).facts
    assert dashboard.pending(FactPaging()).facts[0].veto.state == "untold"
    assert dashboard.show(FactId(id=fact)).fact.veto.state == "untold"
    clock.now += 73 * HOUR
    veto = api.pending(FactPaging()).facts[0].veto
    assert (veto.state, veto.seconds_left) == ("running", 72 * 3600)
    clock.now += 72 * HOUR
    assert api.show(FactId(id=fact)).fact.scope == "fleet"


def test_broken_weights_promote_nothing_and_why_says_so(home, origin):
    workspace = Workspace(Home.at(home), now=(clock := Clock()))
    api, fact = Api(workspace).facts, pending_fact(workspace)
    assert api.told(FactIds(ids=[fact])).facts[0].veto.state == "running"
    origin.commit({"weights/models.toml": "[families"})
    sync_only(home)
    clock.now += 4 * DAY
    why = api.why(FactId(id=fact))
    assert (why.fact.status, why.fact.reason, why.tally.families) == ("live", "support_lost", 0)
    assert why.weights_fault.startswith("team:weights/models.toml:1: ")


def test_an_agents_process_can_call_nothing_here(home):
    workspace = Workspace(Home.at(home))
    register_agent(workspace.home, os.getpid(), "h#1")
    names = [name for name, method in vars(facts.FactService).items() if hasattr(method, "operation")]
    assert {"retract", "listing", "show"} < set(names)
    for name in names:
        with pytest.raises(DeniedError, match="only the operator"):
            getattr(Api(workspace).facts, name)(None)


@pytest.mark.slow
def test_only_a_delivered_digest_starts_the_window(home, origin, tmp_path):
    inbox = tmp_path / "inbox" / "notices"
    command = [sys.executable, "-S", "-c", f"open({str(inbox)!r}, 'a').write(input() + chr(10))"]
    with (home / "policy.toml").open("a") as config:
        config.write(f"\n[notify]\ncommand = {json.dumps(command)}\n")
        config.write("[memory.promotion]\nveto_window = '1h'\n")
    with running(home) as live:
        upkeep, fact = FactUpkeep(live.service), pending_fact(Workspace.of(live.service))
        upkeep.send_digest()
        assert live.rows("SELECT told_us FROM facts") == [(None,)]
        inbox.parent.mkdir()
        upkeep.send_digest()
        assert not inbox.exists()
        for _ in range(2):
            live.clock.now += DIGEST_PAUSE
            upkeep.send_digest()
        notice = json.loads(inbox.read_text())
        assert notice["event"] == "memory_digest" and fact in notice["message"]
        for jump in (100 * HOUR, -100 * HOUR, 100 * HOUR):
            live.clock.now += jump
            upkeep.settle()
        live.wait(HOUR - MINUTE)
        upkeep.settle()
        assert live.rows("SELECT status FROM facts") == [("pending_promotion",)]
        live.wait(2 * MINUTE)
        upkeep.settle()
        assert live.rows("SELECT scope FROM facts") == [("fleet",)]


@pytest.mark.slow
def test_rules_on_fact_events_fire_live_as_in_a_backtest(home, origin):
    voted = 'count({"type": "voted", "fact": event.fact}, duration("1h")) >= 2'
    keys = {"on": "fact_event", "target": "node", "cooldown": "1m"}
    rules = [
        write_rule(home / "rules", f'event.type == "voted" && {voted}', "voted", **keys),
        write_rule(home / "rules", 'event.type == "status_changed"', "changed", **keys),
    ]
    with (home / "policy.toml").open("a") as config:
        config.write("\n[memory.promotion]\nveto_window = '1h'\n")
    with running(home) as live:
        api, fact = live.api, pending_fact(Workspace.of(live.service))
        live.wait(MINUTE)
        with open_facts(Workspace.of(live.service)) as store:
            vote_fact(store, agent(4), fact, "contradict", "fast here")
        (contradiction,) = api.facts.contradictions().contradictions
        assert [vote.reason for vote in contradiction.votes] == ["fast here"]
        api.facts.pending(FactPaging())
        live.wait(HOUR)
        FactUpkeep(live.service).settle()
        live.wait(MINUTE)
        api.facts.assert_fact(Assertion(subject="tool:git", predicate="slow", value="x", scope="fleet"))
        api.facts.retract(Retraction(id=fact))

        fired = {fire.id for fire in api.live.fires(FiresRequest()).fires}
        replayed = api.rules.backtest(BacktestRequest(names=[rule.stem for rule in rules]))
        assert fired == {fire.id for rule in replayed.rules for fire in rule.fires}
        assert sorted(each.partition("@")[0] for each in fired) == ["changed"] * 3 + ["voted"] * 2
        verified = api.live.verify()
        assert (verified.ok, verified.fires, verified.unverified) == (True, 5, [])
