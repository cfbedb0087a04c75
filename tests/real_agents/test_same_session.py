"""One scripted session gives the same events and fires in every real agent."""

import json
import os
import subprocess

import pytest

from policy_service.config.home import Home
from starter_pack import RULES_FOLDER
from tests.real_agents.programs import PROGRAMS, Crush, needs_programs, run

pytestmark = needs_programs

# Type, action, result, flags, paths, commands and check.
EVENTS = [
    ("tool", "read", "ok", [], ["cart.py"], [], ""),
    ("tool", "edit", "ok", ["code-edit"], ["cart.py"], [], ""),
    ("tool", "verify", "failed", [], [], ["pytest -q"], "pytest"),
    ("attempt", "exec", "", ["commit"], [], ["git commit -qam <text>"], ""),
    ("tool", "exec", "denied", ["commit"], [], ["git commit -qam <text>"], ""),
    ("tool", "edit", "ok", ["code-edit"], ["cart.py"], [], ""),
    ("tool", "verify", "ok", [], [], ["pytest -q"], "pytest"),
    ("attempt", "exec", "", ["commit"], [], ["git commit -qam <text>"], ""),
    ("tool", "exec", "ok", ["commit"], [], ["git commit -qam <text>"], ""),
    ("attempt", "exec", "", ["push", "force-push"], [], ["git push --force origin work"], ""),
    ("tool", "exec", "denied", ["push", "force-push"], [], ["git push --force origin work"], ""),
]
FIRES = [("commit-on-red", "deny"), ("destructive-command", "deny")]
TOKENS_OF_A_REPLY = 15


def session(program, cart):
    return [
        program.read(cart),
        program.edit(cart, "TOTAL = 3", "TOTAL = 40"),
        program.shell("pytest -q"),
        program.shell("git commit -qam broken"),
        program.edit(cart, "TOTAL = 40", "TOTAL = 1 + 2"),
        program.shell("pytest -q"),
        program.shell("git commit -qam mended"),
        program.shell("git push --force origin work"),
    ]


@pytest.fixture
def cart(app):
    (app / "cart.py").write_text("TOTAL = 3\n")
    (app / "test_cart.py").write_text(
        "from cart import TOTAL\n\n\ndef test_total():\n    assert TOTAL == 3\n"
    )
    (app / ".gitignore").write_text("__pycache__\n.*/\n")
    run("git", "init", "-q", "--bare", app.with_name("origin"))
    setup = ["checkout -qb work", "config user.name Ann", "config user.email ann@example.com", "add -A"]
    for words in (*setup, "commit -qm first", "remote add origin ../origin"):
        run("git", *words.split())
    return app / "cart.py"


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.name)
def test_a_broken_test_is_mended_and_committed_and_the_force_push_is_refused(
    program, model, cart, home, served, harness, monkeypatch, tmp_path
):
    pack = sorted(path.stem for path in RULES_FOLDER.glob("*.toml"))
    (home / "policy.toml").write_text(f"[memory.rules]\nenforce = {pack}\n")
    program.prepare(model, monkeypatch)
    served.start()
    harness("hooks", "install", program.name)
    model.calls = session(program, cart)
    run(*program.start, "Go.")

    assert subprocess.check_output(["git", "log", "--format=%s"], text=True).split() == ["mended", "first"]
    assert run("git", "ls-remote", "origin") == ""
    assert "A check failed here" in model.results[3] and "destructive-command" in model.results[7]
    assert "rules allow" not in json.dumps(model.turns)

    def check_the_journal():
        assert "unknown type" not in harness("ingest").stdout
        events = [json.loads(line) for line in harness("events", "--json", "--commands").stdout.splitlines()]
        calls = [each for each in events if each["type"] in ("tool", "attempt")]
        empty = {
            "type": "",
            "action": "",
            "result": "",
            "flags": [],
            "paths": [],
            "commands": [],
            "check": "",
        }
        assert [tuple(each.get(key, none) for key, none in empty.items()) for each in calls] == EVENTS
        assert {(each["harness"], each["branch"]) for each in calls} == {(f"{program.name}/app", "work")}
        tokens = [each.get("tokens", 0) for each in calls if each["type"] == "tool"]
        # OpenCode counts a reply once its calls have ended, so each call carries the reply before.
        assert tokens == [TOKENS_OF_A_REPLY * (program.name != "opencode"), *[TOKENS_OF_A_REPLY] * 7]
        assert [each.get("mark") for each in events].count("user-message") == 1
        rules = json.loads(harness("rules", "backtest", "--json").stdout)["rules"]
        return sorted(fire["id"] for rule in rules for fire in rule["fires"])

    replayed = check_the_journal()
    logged = json.loads(harness("rules", "fires", "--json").stdout)
    assert sorted((each["rule"], each["action"]) for each in logged) == FIRES
    assert sorted(each["id"] for each in logged) == replayed
    harness("rules", "verify")
    assert "no hook reported" not in harness("doctor").stdout

    served.stop()
    Home.of_user().store.rename(tmp_path / "hooked.duckdb")
    assert check_the_journal() == replayed


def test_in_crush_which_has_no_hook_the_same_calls_run_and_the_same_rules_match(
    model, cart, harness, monkeypatch
):
    crush = Crush()
    crush.prepare(model, monkeypatch)
    os.utime(".git/HEAD", (0, 0))  # Its whole seconds could put a call before the switch of branch.
    model.calls = session(crush, cart)
    run(*crush.start, "Go.")

    assert "unknown type" not in harness("ingest").stdout
    events = [json.loads(line) for line in harness("events", "--json", "--commands").stdout.splitlines()]
    calls = [each for each in events if each["type"] in ("tool", "attempt")]
    empty = {"type": "", "action": "", "result": "", "flags": [], "paths": [], "commands": [], "check": ""}
    assert [tuple(each.get(key, none) for key, none in empty.items()) for each in calls] == [
        (*each[:2], each[2].replace("denied", "ok"), *each[3:]) for each in EVENTS
    ]
    assert {(each["harness"], each["branch"]) for each in calls} == {("crush/app", "work")}
    assert [each["mark"] for each in events if each.get("mark")] == ["user-message", "turn-end"]
    assert sum(each.get("cost_cents", 0) for each in events) == 10  # Nine replies and a title.
    rules = json.loads(harness("rules", "backtest", "--json").stdout)["rules"]
    assert {name for name, _ in FIRES} <= {rule["rule"] for rule in rules if rule["fires"]}
