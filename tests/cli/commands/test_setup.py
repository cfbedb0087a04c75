"""`harness setup`."""

import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import duckdb
import pytest

from policy_engine.levels import Level
from policy_service.config.loading import load_config
from policy_service.config.settings import Config
from policy_service.workflows import service
from policy_service.workflows.setup.suggestion import paste_for, weigh
from tests.cli.test_hook import denial
from tests.docs.pages import ROOT
from tests.fleet_memory.agents.builders import ClaudeCode
from tests.policy_service.features.hooks.calls import FORCE_PUSH, tool_call
from tests.started import started_services


@pytest.fixture
def claude(home, monkeypatch):
    """Its folder, with one force-push in its history. No service is started."""
    monkeypatch.setattr(service.background, "start", lambda home: None)
    folder = home.parent / ".claude"
    ClaudeCode().prompt().bash("ls").bash(FORCE_PUSH).reply().write(folder / "projects/app/s1.jsonl")
    return folder


def test_a_dry_run_changes_nothing(claude, home, inside):
    before = sorted(home.parent.rglob("*"))
    said = inside("setup", "--dry-run").stdout
    assert "Would install Claude Code's hook" in said and "Codex" not in said
    inside("setup", "--undo", "--dry-run")
    assert sorted(home.parent.rglob("*")) == before


@pytest.mark.slow
def test_it_can_be_run_again_and_undone(claude, home, inside):
    (claude / "settings.json").write_text('{"model": "mine"}')
    said = inside("setup").stdout
    assert re.search(r"destructive-command +deny +1 +yes", said) and "at the end" in said
    config = home / "policy.toml"
    assert load_config(config).memory.rules.enforce == ()
    config.write_text(config.read_text() + said.splitlines()[-1])
    assert "destructive-command" in load_config(config).memory.rules.enforce

    inside("hooks", "install", "claude-code", "--fail-closed")
    pasted, again = config.read_text(), json.loads(inside("setup", "--json").stdout)
    assert (again["wrote_config"], again["imported"]["admitted"], again["paste"]) == (False, 0, None)
    assert [each["changed"] for each in again["hooks"]] == [False]

    inside("setup", "--undo")
    assert json.loads((claude / "settings.json").read_text()) == {"model": "mine"}
    assert config.read_text() == pasted and (home / "journal.duckdb").exists()


@pytest.mark.slow
def test_one_agents_faulty_settings_leave_the_rest_done(claude, home, inside):
    (claude / "settings.json").write_text("{")
    (home.parent / ".codex").mkdir()
    done = inside("setup", code=1)
    assert "not valid JSON" in done.stderr and "Installed Codex's hook" in done.stdout


@pytest.mark.slow
def test_an_agent_with_no_session_yet_is_followed_without_a_warning(claude, home, inside):
    (home.parent / ".codex").mkdir()
    inside("setup")
    assert home.parent / ".codex/sessions" in load_config(home / "policy.toml").sources.follow
    assert inside("reload").stderr == ""


def test_an_empty_home_gets_the_rules_that_refuse_one_call(claude, home, inside):
    claude.rename(home.parent / "elsewhere")
    result = json.loads(inside("setup", "--json").stdout)
    assert (result["calls"], result["hooks"]) == (0, [])
    assert "destructive-command" in result["enforce"]
    assert not any(Level(each["level"]).holds for each in result["rules"] if each["suggested"])


@pytest.mark.parametrize(
    ("calls", "fires", "listed", "suggested"),
    [
        (10, {"a": 3, "b": 4}, [], "a"),
        (10_000, {"a": 15, "b": 16}, [], "a"),
        (10_000, {"a": 15, "b": 10, "c": 10, "d": 0, "advice": 15}, [], "advice b c d"),
        (10_000, {"a": 40, "b": 1, "c": 0}, ["a"], "a c"),
    ],
)
def test_the_noise_budget(calls, fires, listed, suggested):
    rules = [
        SimpleNamespace(
            rule=name, on="call", rows=calls, fires=[None] * number, unseen=None, missing=None,
            declared_level=Level.ADVISE if name == "advice" else Level.DENY,
        )
        for name, number in fires.items()
    ]  # fmt: skip
    tried = weigh(SimpleNamespace(rules=rules), Config(memory={"rules": {"enforce": listed}}))
    assert [each.rule for each in tried if each.suggested] == suggested.split()


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ("", (0, 0)),
        ("[sources]\nfollow = []", (2, 0)),
        ("[memory.rules]\n# enforce = []\n[sources]\n", (1, 0)),
        ("[memory.rules]\nenforce = []\ndisable = []\n", (1, 1)),
        ("[memory.rules]\nenforce = [\n  'a', # [sic]\n]\ndisable = []\n", (1, 3)),
        ("memory.rules.enforce = ['a']\n[sources]\n", (0, 1)),
    ],
)
def test_the_line_can_be_pasted_where_it_says(text, place):
    paste, lines = paste_for(text, ["a", "b"]), text.splitlines()
    assert (paste.after_line, paste.replaces) == place
    lines[place[0] : sum(place)] = [paste.text]
    assert tomllib.loads("\n".join(lines))["memory"]["rules"]["enforce"] == ["a", "b"]


def test_an_inline_table_is_left_to_the_operator():
    assert paste_for("memory = {rules = {enforce = []}}", ["a"]).after_line is None


@pytest.fixture
def installed(tmp_path):
    """The program, from a wheel in an environment of its own. Only the dependencies are borrowed."""
    python, run = tmp_path / "env/bin/python", subprocess.check_output
    run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT)
    run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"])
    pip = [sys.executable, "-m", "pip", "--python", python]
    run([*pip, "install", "--no-deps", "--no-index", *tmp_path.glob("*.whl")])
    [packages] = tmp_path.glob("env/lib/*/site-packages")
    (packages / "dependencies.pth").write_text(str(Path(duckdb.__file__).parents[1]))
    return python.with_name("harness")


def test_from_a_wheel_and_an_empty_home_to_a_refused_force_push(installed, samples, home):
    user = home.parent
    (user / ".claude").mkdir()
    (user / ".claude/projects").symlink_to(samples)

    def run(*command, **options):
        environment = {"HOME": str(user), "PATH": os.defpath}
        return subprocess.check_output(command, env=environment, cwd=user, text=True, **options)

    def push(session):
        [group] = json.loads((user / ".claude/settings.json").read_text())["hooks"]["PreToolUse"]
        line = group["hooks"][0]["command"]
        assert str(installed.parent) in line
        given = json.dumps(tool_call("claude-code", FORCE_PUSH, session))
        return denial(json.loads(run("sh", "-c", line, input=given)))

    said = run(installed, "setup")
    with Path(re.search("Paste this into (.*), at the end", said)[1]).open("a") as config:
        print(said.splitlines()[-1], file=config)
    assert "Reloaded" in run(installed, "reload")
    assert "destructive-command" in push("first")

    [old] = started_services(user)
    assert "The service is running" in run(installed, "setup") and started_services(user) == [old]
    for file in installed.parents[1].glob("lib/*/site-packages/policy_service/*/*.py"):
        file.touch()  # as an upgrade does
    assert "Would restart" in run(installed, "setup", "--dry-run") and started_services(user) == [old]
    assert "Restarted the service" in run(installed, "setup")

    [first] = started_services(user)
    assert first != old
    first.kill()
    assert "destructive-command" in push("second")
    assert "Stopped the service" in run(installed, "setup", "--undo")
    assert not started_services(user)
