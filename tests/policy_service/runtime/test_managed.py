"""What the managed policy.toml enforces stays in force, whatever the user's files say."""

import json
import os
import socket

import pytest

from harness_policy.errors import RefusedError
from harness_policy.times import DAY, SECOND
from policy_engine.rules import source
from policy_service.api.agents import HookRequest
from policy_service.config import managed
from policy_service.config.home import Home
from policy_service.config.loading import load_config
from policy_service.features.hooks.holds_file import write_holds_file
from policy_service.processes.background import is_on_demand
from policy_service.rpc.server.listen import serving
from policy_service.runtime.last_holds import last_holds
from policy_service.workflows.sync import sync
from tests.policy_service.features.hooks.calls import tool_call
from tests.policy_service.runtime.running import running
from tests.policy_service.workflows.remotes import Checkout, workspace
from tests.support import make_rule, rule_text, write_rule

STARTER = "destructive-command"
ENFORCING = f'[memory.rules]\nenforce = ["{STARTER}"]\n'
HOLD = {"when": 'event.type == "tool"', "level": "hold"}


def manage(text):
    path = managed.MANAGED_FILE
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    path.parent.chmod(0o755)
    path.chmod(0o644)
    return path


def refuses_a_force_push(live):
    live.clock.now += SECOND
    given = tool_call("claude-code", "git push --force origin main", f"s{live.clock.now}", call="c")
    return (
        live.api.agents.answer_hook(HookRequest(agent="claude-code", input=json.dumps(given))).rule == STARTER
    )


def acting(live, name="r"):
    return {each.rule.hash for each in live.service.writer.running if each.acts and each.rule.name == name}


def problems(live, check):
    return [each.problem for each in live.api.admin.doctor().findings if each.check == check]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("own", "overruled"),
    [
        (None, []),
        ("not toml", []),
        ("[notify]\nurls = ['nonsense://x']", []),
        (f"[memory.rules]\ndisable = ['{STARTER}']", [f'"{STARTER}" in disable']),
        ("[sources]\ncommands = false\n[repos]\n'local/a' = 'local/b'", ["commands = false", "[repos]"]),
    ],
)
def test_no_setting_of_the_users_switches_it_off(home, own, overruled):
    manage(ENFORCING)
    write_rule(home / "rules", "false", STARTER, on="call", level="deny")
    if own:
        (home / "policy.toml").write_text(own)
    with running(home) as live:
        assert refuses_a_force_push(live)
        assert (live.service.config.sources.commands, live.service.config.repos) == (True, {})
        assert [each.partition(" has no effect")[0] for each in problems(live, "managed")] == overruled


@pytest.mark.slow
def test_nor_does_a_rules_folder_or_a_server_that_cannot_be_used(home):
    manage(ENFORCING)
    for number in range(source.MAX_FOLDER_RULES + 1):
        write_rule(home / "rules", "true", f"r{number}")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        (home / "policy.toml").write_text(f"[server]\nlisten = '127.0.0.1:{taken.getsockname()[1]}'")
        with running(home) as live, serving(live.service) as address:
            assert address is None
            assert refuses_a_force_push(live)


@pytest.mark.slow
def test_a_managed_repos_version_outlasts_the_users_repos_entries_and_shadow_period(home, tmp_path):
    company, mine = Checkout(tmp_path / "company"), Checkout(tmp_path / "mine")
    company.commit({"rules/r.toml": rule_text(**HOLD)})
    mine.commit({"rules/r.toml": rule_text("false", level="hold")})
    version = make_rule(**HOLD).hash
    manage(f"[memory.rules]\nenforce = ['r@{version[:16]}']\n[policy_repo.ops]\nremote = '{company.path}'")
    repos = f"[policy_repo.ops]\nremote = '{mine.path}'\n[policy_repo.mine]\nremote = '{mine.path}'"
    (home / "policy.toml").write_text(f"[memory.rules]\nshadow_period = '365d'\n{repos}")
    sync(workspace(home))
    with running(home) as live:
        waits = {each.entry.source: each.shadow_left for each in live.service.writer.running}
        assert waits["ops"] == 7 * DAY

        (home / "policy.toml").write_text(f"[memory.rules]\nshadow_period = '0s'\nenforce = ['r']\n{repos}")
        live.api.admin.reload()
        for files in ({"rules/r.toml": rule_text("false", level="stop")}, {"rules/r.toml": None}):
            company.commit(files)
            sync(workspace(home))
            live.api.admin.reload()
            assert version in acting(live)
        assert "[policy_repo.ops] has no effect" in problems(live, "managed")[0]

        live.send()
        write_holds_file(live.api.workspace)
        (home / "policy.toml").write_text("[memory.rules]\ndisable = ['r']")
        assert len(last_holds(str(home / "holds.json"), lambda hold: True)) == 1
        assert live.api.live.verify().differences == []


@pytest.mark.slow
@pytest.mark.parametrize("faulty", ["user", "manager"])
def test_a_start_with_a_faulty_file_keeps_what_was_listed(home, faulty):
    path, own = manage(ENFORCING), home / "policy.toml"
    own.write_text("[memory.rules]\nenforce = ['r']")
    write_rule(home / "rules", **HOLD)
    with running(home) as live:
        live.send()
    (own if faulty == "user" else path).write_text("enforce = [")
    with running(home) as live:
        assert acting(live)
        assert refuses_a_force_push(live)
        assert f"{own if faulty == 'user' else path}:1" in problems(live, "configuration")[0]


def test_a_faulty_user_file_does_not_hold_back_a_change_of_the_managed_one(home):
    with running(home) as live:
        assert not refuses_a_force_push(live)
        manage(ENFORCING)
        (home / "policy.toml").write_text("not toml")
        with pytest.raises(RefusedError, match="not valid TOML"):
            live.api.admin.reload()
        assert refuses_a_force_push(live)


@pytest.mark.parametrize("fault", ["owner", "file", "folder", "link"])
def test_it_counts_only_if_nobody_but_root_can_change_it(home, monkeypatch, inside, fault):
    path = manage(ENFORCING)
    if fault == "owner":
        monkeypatch.setattr(managed, "MANAGER_UID", os.getuid() + 1)
    elif fault == "link":
        path.rename(home / "linked.toml")
        path.symlink_to(home / "linked.toml")
        home.chmod(0o777)
    else:
        (path if fault == "file" else path.parent).chmod(0o775)
    assert load_config(home / "policy.toml").memory.rules.enforce == ()
    why = "root does not own" if fault == "owner" else "others than root can write"
    assert f"{path} does not count, since {why}" in inside("doctor", code=1).stdout


@pytest.mark.parametrize(
    "text", ["[memory.rules]\ndisable = ['r']", "\n[sources]", "[memory.rules]\nenforce = 'r'"]
)
def test_any_other_key_is_an_error_with_file_and_line(home, text):
    path = manage(text)
    with pytest.raises(RefusedError, match=f"^{path}:2: "):
        load_config(home / "policy.toml")


def test_doctor_and_the_list_show_what_comes_from_it(home, inside):
    path = manage(f"\ufeff{ENFORCING}[policy_repo.ops]\nremote = '/ops'\n".replace("\n", "\r\n"))
    assert f"From {path}: enforce {STARTER}; policy repos ops" in inside("doctor").stdout
    assert inside("rules", "list").stdout.count("managed: enforce") == 1


def test_its_hub_takes_the_place_of_the_users(home):
    hub = "[hub]\nurl = 'https://{}.example'\ntoken_file = '~/hub.token'\nrepos = ['*']\n"
    manage(hub.format("company"))
    (home / "policy.toml").write_text(hub.format("mine") + "[repos]\n'local/a' = 'local/b'")
    config = load_config(home / "policy.toml")
    assert config.hub.url == config.management.hub == "https://company.example"
    assert config.management.overruled == ["[hub]", "[repos]"]


def test_a_hook_starts_the_service_whatever_on_demand_says(home):
    (home / "policy.toml").write_text("[service]\non_demand = false")
    manage("")
    assert not is_on_demand(workspace(home).home)
    manage(ENFORCING)
    assert is_on_demand(workspace(home).home)
    assert load_config(home / "policy.toml").management.overruled == ["on_demand = false"]


def test_the_user_cannot_keep_hooks_from_starting_the_service(home):
    (home / "policy.toml").write_text("[service]\non_demand = false\n")
    assert not is_on_demand(Home.at(home))
    manage('[memory.rules]\nenforce = ["destructive-command"]\n')
    assert is_on_demand(Home.at(home)) and load_config(home / "policy.toml").service.on_demand
