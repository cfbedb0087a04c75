"""What each level does in Gemini CLI and Copilot CLI themselves."""

import json
import shutil
import sys

import pytest

from policy_service.config.home import Home
from policy_service.features.hooks.install import install_hook
from tests.policy_service.features.hooks.calls import STOPPER, write_stopper
from tests.real_agents.programs import CopilotCli, GeminiCli, needs_programs, run
from tests.real_agents.test_real_agents import ANSWERING
from tests.support import write_rule

pytestmark = needs_programs
both = pytest.mark.parametrize("program", [GeminiCli(), CopilotCli()], ids=lambda program: program.name)


def made(app):
    return sorted(path.name for path in app.glob("[!.]*"))


def fires(harness):
    return sorted(
        (each["rule"], each["action"]) for each in json.loads(harness("rules", "fires", "--json").stdout)
    )


@both
def test_each_level(program, model, app, home, served, harness, monkeypatch):
    for name, on, when, level in ANSWERING:
        write_rule(home / "rules", when, name, on=on, level=level, cooldown="1h", message=f"Words of {name}.")
    write_stopper(home)
    listed = [STOPPER, *(rule[0] for rule in ANSWERING[:-1])]
    (home / "policy.toml").write_text(f"[memory.rules]\nenforce = {listed}\n")
    program.prepare(model, monkeypatch)
    served.start()
    harness("hooks", "install", program.name)

    def heard():
        last = json.dumps(model.turns[-1])
        assert "rules allow" not in last and "rules clear" not in last
        return {name for name, *_ in ANSWERING if f"Words of {name}." in last}

    def go_on(**expected):
        return run(*program.start[:-1], *program.resume, "-p", "Go on.", **expected)

    model.calls = [*map(program.shell, ["mkdir denied", "mkfifo asked", "touch advised"])]
    assert "rules allow" in run(*program.start, "Go.")
    assert made(app) == ["advised"]
    assert heard() == {"denies", "asks", "advises", "sends-back"}
    assert len(model.turns) == 5  # Three calls, and two ends of the turn.

    model.calls = [*map(program.shell, ["touch pushed; git push --force", "touch after"])]
    assert "rules clear" in go_on()
    assert made(app) == ["advised"]
    assert "advises-later" in heard()

    model.calls, model.turns = [], []
    assert "rules clear" in go_on(code=int(program.name == "copilot-cli"))
    assert model.turns == []

    assert "unknown type" not in harness("ingest").stdout
    marks = [json.loads(line).get("mark") for line in harness("events", "--json").stdout.splitlines()]
    assert [each for each in marks if each][:4] == ["user-message", "turn-end", "turn-end", "user-message"]
    harness("rules", "verify")


@both
@pytest.mark.parametrize("fail_closed", [False, True])
def test_a_missing_program_refuses_only_if_set_to(
    program, fail_closed, model, app, served, tmp_path, monkeypatch
):
    (python := tmp_path / "python").write_text(f'#!/bin/sh\nexec {sys.executable} "$@"\n')
    python.chmod(0o755)
    program.prepare(model, monkeypatch)
    served.start()
    with monkeypatch.context() as patch:
        patch.setattr(sys, "executable", str(python))
        install_hook(program.name, Home.of_user(), fail_closed=fail_closed)
    model.calls = [*map(program.shell, [f"rm {python}; touch before", "touch after"])]
    run(*program.start, "Go.")
    assert made(app) == (["before"] if fail_closed else ["after", "before"])
    assert len(model.turns) == 3


@pytest.mark.parametrize("has_own_hook", [False, True])
def test_copilot_is_judged_once_and_as_itself_through_claude_codes_settings(
    has_own_hook, model, app, home, served, harness, monkeypatch
):
    second = '"touch" in event.programs && count({"kind": "call", "run": event.run}, duration("1h")) == 2'
    write_rule(home / "rules", second, "second", on="call", level="deny")
    (home / "policy.toml").write_text("[memory.rules]\nenforce = ['second']\n")
    (program := CopilotCli()).prepare(model, monkeypatch)
    served.start()
    for agent in ["claude-code", *["copilot-cli"] * has_own_hook]:
        harness("hooks", "install", agent, "--fail-closed")
    shutil.copytree(home.parent / ".claude", app / ".claude")
    model.calls = [*map(program.shell, ["touch a", "touch b", "touch c"])]
    run(*program.start, "Go.")

    assert made(app) == ["a", "c"]
    harness("ingest")
    assert fires(harness) == [("second", "deny")]
    assert "claude-code" not in harness("events", "--json").stdout
    harness("rules", "verify")


@both
def test_a_subagents_calls_are_judged_and_repeated_calls_each_count_once(
    program, model, app, home, served, harness, monkeypatch
):
    write_rule(home / "rules", '"mkdir" in event.programs', "denies", on="call", level="deny")
    write_rule(home / "rules", '"agent:subagent" in event.programs', "spawns", on="call", level="deny")
    (home / "policy.toml").write_text("[memory.rules]\nenforce = ['denies']\n")
    program.prepare(model, monkeypatch)
    served.start()
    harness("hooks", "install", program.name)
    denied = program.shell("mkdir denied")
    model.calls = [denied, program.subagent("Help."), denied, denied]
    run(*program.start, "Go.")

    assert made(app) == []
    harness("ingest")
    assert fires(harness) == [*[("denies", "deny")] * 3, ("spawns", "notify")]
    rules = json.loads(harness("rules", "backtest", "denies", "spawns", "--json").stdout)["rules"]
    assert [len(rule["fires"]) for rule in rules] == [3, 1]
    assert harness("events").stdout.count(" opened ") == 1
    harness("rules", "verify")
