"""What `harness doctor` finds wrong with hooks."""

import json
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import tomlkit

from fleet_memory.agents.codex import settings as codex
from fleet_memory.agents.hook_settings import InstalledHook
from fleet_memory.agents.table import AGENTS
from harness_policy.times import DAY, clock
from policy_service.config.home import Home
from policy_service.features.doctor import hooks
from policy_service.features.hooks.install import install_hook, installed_hooks, managed_hook
from tests.docs.examples import run
from tests.fleet_memory.agents.builders import ClaudeCode
from tests.policy_service.features.hooks.calls import configure
from tests.policy_service.features.hooks.sessions import Session
from tests.policy_service.runtime.running import Clock, running
from tests.support import write_rule


def install(agent="claude-code"):
    return Path(install_hook(agent, Home.of_user(), fail_closed=False).file)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def problems():
    found = json.loads(run("doctor", "--json")[1])["findings"]
    return [f"{each['severity']}: {each['problem']}" for each in found if each["check"] == "hook"]


@pytest.fixture
def untried(monkeypatch):
    """No trial call, which would start a service."""
    monkeypatch.setattr(hooks, "_trial_fault", lambda *_: None)


@pytest.mark.slow
def test_it_names_a_project_that_switches_hooks_off(untried, tmp_path, monkeypatch):
    install()
    worked_in, here = tmp_path / "app", tmp_path / "other"
    off = write(worked_in / ".claude/settings.json", '\ufeff{"disableAllHooks": true}')
    start = datetime.now(UTC) - timedelta(days=3)
    run("ingest", str(ClaudeCode(cwd=str(worked_in), start=start).bash("ls").write(tmp_path / "s1.jsonl")))
    [named] = problems()
    assert named.startswith(f"failure: {off} has disableAllHooks") and named.endswith(f"project {worked_in}")
    write(worked_in / ".claude/settings.local.json", {"disableAllHooks": False})
    assert problems() == []

    write(here / ".claude/settings.local.json", {"disableAllHooks": True})
    monkeypatch.chdir(here)
    [named] = problems()
    assert named.endswith(f"project {here}")


def test_the_users_and_the_managed_settings(untried):
    own, (managed,) = install(), AGENTS["claude-code"].managed_files()
    write(own, json.loads(own.read_text()) | {"disableAllHooks": True})
    write(managed, {"allowManagedHooksOnly": True})
    only_managed, disabled = problems()
    assert f"{managed} has allowManagedHooksOnly" in only_managed and f"{own} has disableAllHooks" in disabled

    write(managed.with_suffix(".d") / "guard.json", managed_hook("claude-code", fail_closed=True).text)
    assert problems() == []


def test_the_hash_is_the_one_that_codex_gives():
    handler = {"type": "command", "command": "echo é hi", "timeout": 15}
    hook = InstalledHook(Path(), False, "PreToolUse", (0, 0), None, handler)
    assert codex._hash(hook) == "sha256:8a93a97c4463760222bf58bb3a568559d6f7d2cfdc92d94b7edaa42ce5daf221"


def test_it_names_a_codex_hook_that_is_untrusted_changed_or_disabled(untried):
    file = install("codex")
    [untrusted] = problems()
    assert untrusted.startswith("failure: Codex's hook is not trusted for SessionStart, UserPromptSubmit")

    keys = ["session_start", "user_prompt_submit", "pre_tool_use", "stop"]
    state = {
        f"{file}:{key}:0:0": {"trusted_hash": codex._hash(hook)}
        for key, hook in zip(keys, installed_hooks(AGENTS["codex"]), strict=True)
    }
    write(file.with_name("config.toml"), tomlkit.dumps({"hooks": {"state": state}}))
    assert problems() == []
    state[f"{file}:stop:0:0"]["enabled"] = False
    write(file.with_name("config.toml"), tomlkit.dumps({"hooks": {"state": state}}))
    install_hook("codex", Home.of_user(), fail_closed=True)
    changed, disabled = problems()
    assert "not trusted for SessionStart, UserPromptSubmit, PreToolUse," in changed and "Stop" not in changed
    assert disabled.endswith("disabled for Stop")

    write(AGENTS["codex"].managed_files()[0], managed_hook("codex", fail_closed=False).text)
    assert problems() == []


def test_it_names_a_moved_program(home):
    configure(home)
    file = install()
    [down] = problems()
    assert down.startswith("warning") and "the service is not running" in down
    write(file, file.read_text().replace(sys.executable, "/moved/python"))
    [moved] = problems()
    assert moved.startswith("failure") and "missing or broken" in moved and "/moved/python" in moved


def test_a_trial_that_is_let_through_is_not_blamed_on_a_missing_program(home):
    configure(home)
    file = install()
    write(file, file.read_text().replace(sys.executable, "true"))
    [passed] = problems()
    assert passed.startswith("failure") and "earlier release" in passed


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["claude-code", "codex"])
def test_it_names_recent_sessions_that_no_hook_reported(home, tmp_path, agent):
    def named():
        found = [
            each.problem for each in live.api.admin.doctor().findings if "no hook reported" in each.problem
        ]
        return [line.split()[0] for problem in found for line in problem.splitlines()[1:]]

    def work(session, unhooked, hooked=0):
        for _ in range(hooked):
            session.run("ls")
        session._write()
        for _ in range(unhooked):
            session.lines.bash("make")
        session.read()
        return session

    with running(home, Clock(clock() - DAY // 24)) as live:
        earlier = work(Session(live, agent, tmp_path), 1)
        install(agent)
        live.clock.now = clock()
        work(earlier, 1)
        work(Session(live, agent, tmp_path), 1, hooked=2)
        assert named() == []
        silent, broken = work(Session(live, agent, tmp_path), 1), work(Session(live, agent, tmp_path), 5, 1)
        assert named() == [broken.id, silent.id]
        live.clock.now += 3 * DAY
        assert named() == []


@pytest.mark.system
def test_a_trial_call_goes_through_each_line_and_leaves_nothing(home, served, tmp_path):
    write_rule(home / "rules", "true", on="call", level="deny")
    configure(home, "r")
    served.start()
    file = install()
    settings = json.loads(file.read_text())
    released = f"{Path(sys.executable).with_name('harness-policy')} hook claude-code"
    settings["hooks"]["PreToolUse"][0]["hooks"][0]["command"] = released
    write(file, settings)
    assert problems() == []
    assert (run("events", "--json")[1], json.loads(run("rules", "fires", "--json")[1])) == ("", [])

    [elsewhere] = hooks.try_hooks(Home.at(tmp_path), tmp_path)
    assert "a service other than this one" in elsewhere.problem
