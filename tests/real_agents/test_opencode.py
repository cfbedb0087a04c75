"""OpenCode's plugin, in OpenCode itself."""

import json
import re
import subprocess
import threading

import pytest

from tests.policy_service.features.hooks.calls import STOPPER, configure
from tests.real_agents.programs import Crush, OpenCode, needs_programs, run
from tests.support import write_rule

pytestmark = needs_programs

ANSWERING = [
    ("denies", "call", '"mkdir" in event.programs', "deny"),
    ("asks", "call", '"mkfifo" in event.programs', "ask"),
    ("advises", "call", '"touch" in event.programs', "advise"),
    ("sends-back", "turn_end", "true", "deny"),
    ("advises-later", "turn_end", "true", "advise"),
]


@pytest.fixture
def opencode(model, app, monkeypatch):
    OpenCode().prepare(model, monkeypatch)
    return OpenCode()


def made(app):
    return sorted(path.name for path in app.glob("[!.]*"))


def test_rules_deny_advise_and_send_back(opencode, model, app, home, served, harness):
    for name, on, when, level in ANSWERING:
        write_rule(home / "rules", when, name, on=on, level=level, cooldown="1h", message=f"Words of {name}.")
    configure(home, *(name for name, *_ in ANSWERING))
    served.start()
    harness("hooks", "install", "opencode")

    def heard():
        return {name for name, *_ in ANSWERING if f"Words of {name}." in json.dumps(model.turns[-1])}

    went_on = threading.Event()
    model.thinks = lambda: "sends-back" in heard() and went_on.set()
    model.calls = [*map(opencode.shell, ["mkdir denied", "mkfifo asked", "touch advised"])]
    # As behind its terminal interface. `opencode run` alone ends with the turn.
    with subprocess.Popen(["opencode", "serve", "--port", "4096"], stdout=subprocess.PIPE) as server:
        try:
            assert any(b"listening" in line for line in server.stdout)
            attached = (*opencode.start, "--attach", "http://127.0.0.1:4096")
            run(*attached, "Go.")
            assert went_on.wait(60)
            assert (made(app), heard()) == (["advised"], {"denies", "asks", "advises", "sends-back"})
            run(*attached, "--continue", "Go on.")
            assert "advises-later" in heard() and "rules allow" not in json.dumps(model.turns)
        finally:
            server.kill()
    assert "unknown type" not in harness("ingest").stdout
    harness("rules", "verify")


def test_a_run_that_exits_is_not_logged_as_sent_back(opencode, model, app, home, served, harness):
    write_rule(home / "rules", "true", "sends-back", on="turn_end", level="deny")
    configure(home, "sends-back")
    served.start()
    harness("hooks", "install", "opencode")
    run(*opencode.start, "Go.")
    fires = json.loads(harness("rules", "fires", "--json").stdout)
    assert ([each["action"] for each in fires], len(model.turns)) == (["unsaid"], 1)
    harness("rules", "verify")


def test_a_subagents_force_push_stops_its_session_until_cleared(opencode, model, app, home, served, harness):
    configure(home, STOPPER)
    served.start()
    harness("hooks", "install", "opencode")
    task = ("task", {"description": "Push", "prompt": "Push.", "subagent_type": "general"})
    model.calls = [
        task,
        opencode.shell("touch pushed; git push --force"),
        None,
        opencode.shell("touch after"),
    ]
    run(*opencode.start, "Go.")
    assert (made(app), model.calls) == ([], [])

    model.turns = []
    assert "rules clear" in run(*opencode.start, "--continue", "Go on.", code=1)
    assert model.turns == []
    harness("rules", "clear", re.search(r"rules clear (\S+)", harness("rules", "holds").stdout)[1])
    model.calls = [opencode.shell("touch cleared")]
    run(*opencode.start, "--continue", "Go on.")
    assert made(app) == ["cleared"]
    harness("rules", "verify")


def test_without_the_service_work_goes_on_unless_it_fails_closed(opencode, model, app, home, harness):
    configure(home)
    harness("hooks", "install", "opencode", "--fail-closed")
    model.calls = [opencode.shell("touch unchecked")]
    assert "set to refuse" in run(*opencode.start, "Go.", code=1)
    harness("hooks", "install", "opencode")
    assert "letting work through unchecked" in run(*opencode.start, "Go.")
    assert made(app) == ["unchecked"]


def test_it_collides_with_crush_on_one_file(opencode, model, app, harness, monkeypatch):
    (cart := app / "cart.py").write_text("TOTAL = 0\n")
    Crush().prepare(model, monkeypatch)
    for number, program in enumerate([opencode, Crush(), opencode]):
        model.calls = [program.read(cart), program.edit(cart, str(number), str(number + 1))]
        run(*program.start, *["--continue"] * (number == 2), "Go.")
    harness("ingest")
    events = [json.loads(line) for line in harness("events", "--json").stdout.splitlines()]
    [collision] = [each for each in events if each["type"] == "collision_started" and each["scope"] == "file"]
    assert (collision["harnesses"], collision["path"]) == (["crush/app", "opencode/app"], "cart.py")
