"""What comes back from the hub: holds, stops, and the end of shadow."""

import pytest

from harness_policy.errors import RefusedError
from harness_policy.times import MINUTE
from policy_service.api.groups import Api
from policy_service.api.live import ClearRequest
from policy_service.api.runs import GateRequest
from policy_service.features.explain import ExplainRequest
from policy_service.features.team.messages import MemberReport
from policy_service.runtime.actions import Outbox
from policy_service.runtime.workspace import Workspace
from policy_service.workflows.sync import sync
from tests.policy_service.features.hooks.sessions import Session
from tests.policy_service.features.team.teams import APP, HARNESS
from tests.policy_service.features.team.test_forwarding import checkout
from tests.policy_service.runtime.enforcing import actions, drain
from tests.policy_service.workflows.remotes import Checkout
from tests.support import make_rule, rule_text

WHEN = 'event.is_error && count({"is_error": true}, duration("2m")) >= 1'
HOLD = {"when": WHEN, "level": "hold", "target": "harness", "cooldown": "1m"}


def is_held(api):
    return api.runs.gate(GateRequest(harness=HARNESS)).held


def held_by_the_hub(team, rules=None, enforce=("r",)):
    hub, ada = team.start_hub({"r": HOLD}, ["r"]), team.join("ada", rules, enforce)
    ada.does("e", is_error=True)
    ada.sync()
    return hub, ada


@pytest.mark.parametrize(
    ("enforce", "binds"),
    [(["r"], True), ([f"r@{make_rule(**HOLD).hash[:16]}"], True), ([], False), ([f"r@{'0' * 16}"], False)],
)
def test_a_hold_binds_only_where_its_rule_is_listed(team, enforce, binds):
    hub, ada = held_by_the_hub(team, enforce=enforce)
    assert [hold.held for hold in hub.holds()] == [f"{HARNESS}@ada"]
    assert (is_held(ada.api), (ada.home.state_folder / "holds.json").exists()) == (binds, binds)


@pytest.mark.slow
def test_a_hold_stays_through_a_restart_and_an_outage_and_follows_the_lists(team):
    _, ada = held_by_the_hub(team)
    assert ada.api.admin.doctor().ok
    ada.stop()
    assert is_held(Api(Workspace(ada.home)))
    ada.start()
    team.is_down = True
    with pytest.raises(RefusedError):
        ada.sync()
    ada.wait(10 * MINUTE)
    assert is_held(ada.api)
    team.is_down = False
    for lists, binds in (({"enforce": []}, False), ({"enforce": ["r"]}, True), ({"disable": ["r"]}, False)):
        ada.change("rules", **lists)
        assert not is_held(ada.api)
        ada.sync()
        assert is_held(ada.api) == binds


@pytest.mark.slow
@pytest.mark.parametrize("how", ["ages out", "leaves"])
def test_a_hold_ends_with_the_hubs_or_with_the_membership(team, how):
    hub, ada = held_by_the_hub(team)
    hub.wait(10 * MINUTE) if how == "ages out" else ada.change("hub")
    ada.sync()
    assert not is_held(ada.api)


@pytest.mark.slow
@pytest.mark.parametrize("where", ["hub", "member"])
def test_a_clear_on_either_side_ends_the_holds_of_both(team, where):
    hub, ada = held_by_the_hub(team, {"r": HOLD})
    ada.wait(MINUTE + MINUTE // 2)
    assert sorted(hold.from_hub for hold in ada.holds()) == [False, True]
    machine, name = (hub, f"{HARNESS}@ada") if where == "hub" else (ada, HARNESS)
    machine.api.live.clear(ClearRequest(name=name))
    for _ in range(2):
        ada.sync()
        assert ada.holds() == []
    assert hub.holds() == []


def test_a_member_neither_hears_of_nor_clears_the_hold_of_another(team):
    hub, _ = held_by_the_hub(team)
    ids = [hold.fire_id for hold in hub.holds()]
    reply = team.as_member("bob").team.exchange(
        MemberReport(clock_us=hub.clock.now, holding=ids, cleared=ids)
    )
    assert (reply.holds, len(hub.holds())) == ([], 1)


@pytest.mark.slow
def test_a_stop_refuses_the_next_call_also_in_a_project_whose_name_is_withheld(team, tmp_path):
    stop = {"when": '"push" in event.flags', "on": "call", "level": "stop", "target": "harness"}
    hub, ada = team.start_hub({"r": stop}, ["r"]), team.join("ada", enforce=["r"])
    session = Session(ada, "claude-code", tmp_path)
    session.lines.cwd = checkout(tmp_path / "quokka", "forge.example/ada/quokka")
    session.prompt()
    assert not session.run("git push", cwd=checkout(tmp_path / "app", APP)).rule
    ada.service.flush_hooks()
    ada.sync()
    assert hub.holds()[0].held.startswith("claude-code/project-")
    assert ada.holds()[0].held == "claude-code/quokka"
    assert session.run("ls").rule == "r"
    for machine, detail in ((hub, "left to its machine"), (ada, "left to the agent's hook")):
        drain(Outbox(machine.service))
        assert actions(machine, "stop") == [("done", detail)]


@pytest.mark.slow
def test_a_version_that_has_served_on_the_hub_has_served_for_a_member(team, tmp_path):
    (remote := Checkout(tmp_path / "ops")).commit(
        {"rules/r.toml": rule_text("event.is_error", cooldown="1m")}
    )
    repo = {"policy_repo": {"ops": {"remote": str(remote.path)}}}
    hub, ada = team.start_hub(**repo), team.join("ada", **repo)
    for machine, period in ((hub, "10m"), (ada, "7d")):
        sync(Workspace(machine.home))
        machine.change("rules", shadow_period=period)
    for name in ("early", "late"):
        ada.sync()
        ada.does(name, is_error=True)
        ada.sync()
        for machine in (hub, ada):
            machine.wait(11 * MINUTE)
    assert [fire.mode for fire in ada.fires()] == ["shadow", "active"]


@pytest.mark.slow
@pytest.mark.parametrize("rules", [None, {"r": HOLD}])
def test_a_member_points_to_the_hub_for_a_fire_of_the_hubs(team, rules):
    hub, ada = held_by_the_hub(team, rules)
    request = ExplainRequest(fire_id=hub.holds()[0].fire_id)
    with pytest.raises(RefusedError, match=r"hub's history; add --server https://hub\.invalid "):
        ada.api.rules.explain(request)
    assert hub.api.rules.explain(request).rule == "r"
