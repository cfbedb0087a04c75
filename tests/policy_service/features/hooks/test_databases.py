"""The hook of an agent whose sessions share a database, and whose hook is a plugin."""

import json

import pytest

from fleet_memory.agents.table import AGENTS
from harness_policy.errors import UsageError
from harness_policy.times import SECOND
from policy_service.api.agents import HookRequest
from policy_service.api.events import IngestRequest
from policy_service.config.home import Home
from policy_service.features.hooks.install import install_hook, installed_hooks, uninstall_hook
from policy_service.runtime.hook_queue import Report, hook_queue
from tests.fleet_memory.agents.databases import OpenCode
from tests.fleet_memory.calls.test_shell import shell
from tests.policy_service.features.hooks.calls import configure, tool_call
from tests.policy_service.runtime.running import running


@pytest.mark.slow
def test_a_call_is_judged_on_its_own_sessions_results_and_is_one_event_with_its_copy(home, tmp_path):
    configure(home, "commit-on-red")
    with running(home) as live:
        agent = OpenCode(tmp_path, start=live.clock.now)

        def refuser(session):
            live.clock.now += 10 * SECOND
            own = {"tool_name": "bash", "transcript_path": str(agent.path)}
            given = json.dumps(tool_call("opencode", "git commit", session, **own))
            return live.api.agents.answer_hook(HookRequest(agent="opencode", input=given)).rule

        agent.begin("red").prompt().edit("cart.py").bash("pytest", "1 failed in 0.1s", 1)
        agent.begin("green").prompt().edit("shop.py").bash("pytest", "1 passed in 0.1s")
        assert refuser("green") == ""
        assert refuser("red") == "commit-on-red"
        agent.session, agent.ms = "red", live.clock.now // 1000
        agent.bash("git commit", call_id="red-c1", error="Blocked by a hook: no")
        live.api.events.ingest(IngestRequest(paths=[str(agent.path)]))
        assert live.rows("SELECT id, result FROM journal WHERE id LIKE '%red-c1%' ORDER BY at_us") == [
            ("attempt:opencode:red-c1", ""),
            ("opencode:red-c1", "denied"),
        ]
        assert live.api.live.verify().differences == []


def test_all_sessions_of_a_long_database_wait_while_it_is_read(home, tmp_path, monkeypatch):
    monkeypatch.setattr("fleet_memory.ingest.transcripts.latest.SHORT_BYTES", 0)
    with running(home) as live:
        path = OpenCode(tmp_path, start=live.clock.now).begin().prompt().path
        queue, group = hook_queue(live.service), [Report(name, [path]) for name in ("s1", "s2")]
        reports = [*group]
        with live.service.writing() as db:
            queue._read(db, group)
        assert (group, [*map(queue.is_held_up, reports)]) == ([], [True, True])


def test_the_plugin_is_installed_guarded_and_removed():
    agent, home = AGENTS["opencode"], Home.of_user()
    assert [install_hook("opencode", home, fail_closed=True).changed for _ in range(2)] == [True, False]
    assert {each.event for each in installed_hooks(agent)} == set(agent.hook.events)
    for folder in ("~/.config/opencode", "~/.config/opencode/plugins", "$OPENCODE_CONFIG_DIR/plugins/*"):
        assert "tampers-with-guard" in shell(f"rm -r {folder}").flags
    assert "tampers-with-guard" not in shell("rm ~/.config/opencode/plugins/other.js").flags
    assert uninstall_hook("opencode").changed
    assert not agent.settings_path().exists()
    with pytest.raises(UsageError):
        install_hook("crush", home, fail_closed=False)
