import json
import shlex
import stat
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from harness_policy.errors import RefusedError
from policy_service.config.home import Home
from policy_service.features.hooks.install import install_hook, uninstall_hook

THEIRS = {
    "model": "größer",
    "hooks": {
        "PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": "lint 'unclosed"}]}],
        "Stop": [{"hooks": [{"type": "http", "url": "http://localhost/done"}]}],
    },
    "permissions": {"deny": ["Read(.env)"]},
}


@pytest.fixture
def settings():
    path = Path.home() / ".claude" / "settings.json"
    path.parent.mkdir()
    return path


def install(agent="claude-code", fail_closed=False):
    return install_hook(agent, Home.of_user(), fail_closed=fail_closed)


def commands(path, event):
    return [
        each["command"] for group in json.loads(path.read_text())["hooks"][event] for each in group["hooks"]
    ]


@pytest.mark.parametrize(
    "saved",
    [
        json.dumps(THEIRS).encode(),
        json.dumps(THEIRS, indent="\t", ensure_ascii=False).replace("\n", "\r\n").encode("utf-8-sig"),
    ],
)
def test_install_and_uninstall_keep_what_is_there(settings, saved):
    settings.write_bytes(saved)
    ours = install().command
    assert commands(settings, "PreToolUse") == ["lint 'unclosed", ours]
    assert commands(settings, "SessionStart") == commands(settings, "UserPromptSubmit") == [ours]
    assert not install().changed
    assert uninstall_hook("claude-code").changed
    assert json.dumps(json.loads(settings.read_text())) == json.dumps(THEIRS)


def test_installing_again_replaces_the_hook_where_it_stands(settings):
    install()
    edited = json.loads(settings.read_text())
    edited["hooks"]["PreToolUse"].append({"hooks": [{"type": "command", "command": "later"}]})
    settings.write_text(json.dumps(edited))
    ours = install(fail_closed=True).command
    assert "--fail-closed" in ours
    assert commands(settings, "PreToolUse") == [ours, "later"]


def test_a_handler_that_shares_our_group_survives(settings):
    group = {"hooks": [{"command": "/old/harness-policy hook claude-code"}, {"command": "theirs"}]}
    settings.write_text(json.dumps({"hooks": {"PreToolUse": [group]}}))
    uninstall_hook("claude-code")
    assert commands(settings, "PreToolUse") == ["theirs"]


def test_a_linked_file_stays_linked_and_keeps_its_mode(settings, tmp_path):
    real = tmp_path / "dotfiles.json"
    real.write_text("")
    real.chmod(0o640)
    settings.symlink_to(real)
    ours = install().command
    assert commands(real, "PreToolUse") == [ours]
    assert settings.is_symlink()
    assert stat.S_IMODE(real.stat().st_mode) == 0o640


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{\n// mine\n"model": "x"}', "line 2 is not valid JSON"),
        ('{"limit": 1e999}', "1e999 is too large"),
        ("[]", "does not hold a JSON object"),
        ('{"hooks": {"PreToolUse": {"a": 1}}}', "a list for each event"),
        ('{"env": {}, "env": {}}', '"env" is given twice'),
    ],
)
def test_a_file_that_cannot_be_merged_is_left_alone(settings, text, cause):
    settings.write_text(text)
    with pytest.raises(RefusedError, match=cause):
        install()
    assert settings.read_text() == text


def test_codex_gets_its_own_file_and_the_socket_of_this_home(tmp_path, monkeypatch):
    monkeypatch.setenv("CODEX_HOME", str(tmp_path / "codex"))
    monkeypatch.setenv("HARNESS_POLICY_HOME", str(tmp_path / "it's $here"))
    assert not uninstall_hook("codex").changed
    assert not (tmp_path / "codex").exists()
    install("codex")
    [command] = commands(tmp_path / "codex" / "hooks.json", "PreToolUse")
    program, _, _, *arguments = shlex.split(command)
    assert Path(program).is_absolute()
    assert arguments == ["hook", "codex", "--socket", str(Home.of_user().socket)]


@pytest.mark.parametrize("command", ["install", "install --managed", "uninstall"])
def test_an_agent_with_no_hook_is_told_what_works(command, inside):
    said = inside("hooks", *command.split(), "crush", code=2).stderr
    assert "Crush has no hook" in said and "`harness exec NAME -- crush`" in said
    assert "choose from claude-code, codex" in inside("hooks", *command.split(), "vim", code=2).stderr


@pytest.mark.parametrize("agent", ["claude-code", "codex"])
def test_fail_closed_closes_without_the_program_but_never_at_the_end_of_a_turn(agent, monkeypatch):
    monkeypatch.setattr(sys, "executable", "/moved/python")
    hooks = json.loads(Path(install(agent, fail_closed=True).file).read_text())["hooks"]

    def closes(event):
        [handler] = hooks[event][0]["hooks"]
        code = subprocess.run(handler["command"], shell=True, capture_output=True).returncode
        return code == 2 or handler.get("onFailure") == "block"

    assert [event for event in hooks if closes(event)] == ["UserPromptSubmit", "PreToolUse"]
    assert "--fail-closed" not in json.dumps(hooks["Stop"])
    assert not install(agent, fail_closed=True).changed
    assert json.loads(Path(uninstall_hook(agent).file).read_text()) == {}


@pytest.mark.parametrize(("agent", "parse"), [("claude-code", json.loads), ("codex", tomllib.loads)])
def test_the_managed_entry_is_printed_for_every_user_and_nothing_is_written(agent, parse, inside, home):
    done = inside("hooks", "install", agent, "--managed")
    [group] = parse(done.stdout)["hooks"]["PreToolUse"]
    assert group["hooks"][0]["command"].endswith(f"hook {agent}")
    assert "merge this into" in done.stderr
    assert list(home.parent.rglob("*")) == [home]
