"""The hook as Gemini CLI and Copilot CLI call it, and as other programs do from Claude Code's settings."""

import json
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from fleet_memory.agents.table import AGENTS
from harness_policy.errors import RefusedError
from policy_service.config.home import Home
from policy_service.features.hooks.install import install_hook, installed_hooks, uninstall_hook
from tests.cli.test_hook import answer, call
from tests.fleet_memory.agents.sessions import SESSION, CopilotSession, GeminiSession
from tests.policy_service.features.hooks.calls import configure, tool_call
from tests.support import write_rule

CALL = {"hook_event_name": "PreToolUse", "cwd": "/w/app", "tool_input": {"command": "mkdir a"}}
COPILOTS = CALL | {"session_id": SESSION, "timestamp": "2026-03-01T00:00:00Z", "tool_name": "Bash"}
CURSORS = CALL | {"conversation_id": "c", "generation_id": "g", "cursor_version": "3", "tool_name": "Shell"}


def printed(agent, given, *flags):
    done = call(agent, given, *flags)
    assert (done.returncode, done.stderr) == (0, "")
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_with_a_real_service(served, home, harness, monkeypatch):
    write_rule(home / "rules", '"mkdir" in event.programs', "denies", on="call", level="deny")
    write_rule(home / "rules", '"touch" in event.programs', "advises", on="call", level="advise")
    configure(home, "denies", "advises")
    served.start()
    gemini, copilot = (make(start=datetime.now(UTC)) for make in (GeminiSession, CopilotSession))

    assert answer("gemini-cli", gemini.hook_input("mkdir a"))["decision"] == "deny"
    assert answer("gemini-cli", gemini.hook_input("touch a")) is None
    after = gemini.hook_input("touch a") | {"hook_event_name": "AfterTool"}
    assert "advises" in answer("gemini-cli", after)["hookSpecificOutput"]["additionalContext"]
    assert answer("gemini-cli", after) is None

    for_person, for_model = printed("copilot-cli", copilot.hook_input("mkdir a"))
    assert "rules allow" in for_person["message"] and "rules allow" not in json.dumps(for_model)
    assert for_model["permissionDecision"] == "deny"

    monkeypatch.setenv("COPILOT_CLI", "1")
    assert printed("claude-code", COPILOTS)[1] == for_model
    install_hook("copilot-cli", served.home, fail_closed=False)
    assert printed("claude-code", COPILOTS) == []
    # Claude Code itself, started by Copilot, in a version that gives a time too.
    own = tool_call("claude-code", "mkdir a", timestamp="now", transcript_path="/c/projects/app/s1.jsonl")
    assert answer("claude-code", own)["hookSpecificOutput"]["permissionDecision"] == "deny"

    for session in (gemini, copilot, copilot):
        session.shell("mkdir a")
        session.write(home.parent)
    harness("ingest")
    [rule] = json.loads(harness("rules", "backtest", "denies", "--json").stdout)["rules"]
    adapters = sorted(fire["id"].split(":")[1] for fire in rule["fires"])
    assert adapters == ["claude-code", "copilot-cli", "copilot-cli", "gemini-cli"]
    harness("rules", "verify")


@pytest.mark.parametrize("given", [CURSORS, CURSORS | {"hook_event_name": None}, COPILOTS])
def test_an_unknown_program_gets_no_answer_even_from_a_hook_that_fails_closed(given, home):
    configure(home)
    assert printed("claude-code", given, "--fail-closed") == []


@pytest.mark.parametrize("name", ["gemini-cli", "copilot-cli"])
def test_a_missing_program_refuses_nothing_by_default_and_uninstalling_leaves_no_hook(
    name, home, monkeypatch
):
    monkeypatch.setattr(sys, "executable", "/gone/python")
    for fail_closed, code in ((False, 0), (True, 2)):
        command = install_hook(name, Home.of_user(), fail_closed=fail_closed).command
        assert subprocess.run(command, shell=True, capture_output=True).returncode == code
    assert not install_hook(name, Home.of_user(), fail_closed=True).changed
    assert {each.event for each in installed_hooks(AGENTS[name])} == set(AGENTS[name].hook.events)
    assert uninstall_hook(name).changed and not installed_hooks(AGENTS[name])


def test_gemini_is_given_milliseconds(home):
    install_hook("gemini-cli", Home.of_user(), fail_closed=False)
    assert {each.handler["timeout"] for each in installed_hooks(AGENTS["gemini-cli"])} == {15_000}


def test_a_file_of_our_name_that_is_not_ours_is_kept(home):
    path = AGENTS["copilot-cli"].settings_path()
    path.parent.mkdir(parents=True)
    path.write_text("{}")
    with pytest.raises(RefusedError, match="left as it is"):
        uninstall_hook("copilot-cli")
    assert path.read_text() == "{}"


def test_the_hook_loads_only_its_own_agent():
    code = "import sys, cli.hook as h; h._Hook(['codex']); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {each.split(".")[2] for each in loaded if each.startswith("fleet_memory.agents.")} == {
        *("agent", "table", "codex")
    }
