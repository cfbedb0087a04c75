"""A hook that finds no service starts it."""

import json
import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from harness_policy.store.database import open_store
from policy_service.api.events import IngestRequest
from policy_service.config.home import Home
from policy_service.processes import background
from policy_service.processes.registry import agent_above
from policy_service.rpc.connect import connect
from policy_service.workflows.handover import ingest_giving_way
from tests.cli.test_hook import PROGRAM, denial
from tests.policy_service.features.hooks.calls import (
    FORCE_PUSH,
    STOPPER,
    configure,
    prompt,
    tool_call,
    write_stopper,
)
from tests.served import eventually
from tests.started import started_services
from tests.support import event, write_events, write_rule

pytestmark = pytest.mark.system

AGENT = "claude-code"
# Other tests may have the cores, and the deadline is not the point here.
PATIENT = "import sys, cli.hook as h; h.DEADLINE_SECONDS = 100; sys.exit(h.run_hook(sys.argv[1:]))"
HOOK = [sys.executable, "-c", PATIENT, AGENT]
LISTED = '[memory.rules]\nenforce = ["no-push"]\n'


@pytest.fixture
def listed(home):
    write_rule(home / "rules", '"force-push" in event.flags', "no-push", on="call", level="deny")
    (home / "policy.toml").write_text(LISTED)


def answer(given, *flags, **options):
    output = subprocess.check_output([*HOOK, *flags], input=json.dumps(given), text=True, **options)
    return json.loads(output or "null")


def starts(home):
    return (home / "service.log").read_text().count("service started")


def test_twenty_hooks_start_one_service_and_after_a_kill_the_next_does(listed, home, tmp_path):
    hooks = []
    for number in range(20):
        (given := tmp_path / f"{number}.json").write_text(
            json.dumps(tool_call(AGENT, FORCE_PUSH, f"s{number}"))
        )
        with given.open() as file:
            hooks.append(subprocess.Popen(HOOK, stdin=file, stdout=subprocess.PIPE))
    assert all("no-push" in denial(json.loads(each.communicate()[0])) for each in hooks)
    [service] = started_services(home.parent)
    assert starts(home) == 1 and "another service" not in (home / "service.log").read_text()
    assert stat.S_IMODE((home / "service.log").stat().st_mode) == 0o600

    service.kill()
    assert "no-push" in denial(answer(tool_call(AGENT, FORCE_PUSH, "later")))
    assert starts(home) == 2
    verification = connect().live.verify()
    assert (verification.differences, verification.unauthorised) == ([], [])


def test_it_has_the_operators_environment_and_nothing_of_the_agents(home, tmp_path, monkeypatch, inside):
    """The agent lacks the variables that say where the files are."""
    monkeypatch.delenv("HARNESS_POLICY_HOME")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("PATH", f"/operators/bin:{os.defpath}")
    monkeypatch.setenv("OPERATORS_KEY", "secret")
    config = Home.of_user().config_folder
    write_rule(config / "rules", '"force-push" in event.flags', "no-push", on="call", level="deny")
    (config / "policy.toml").write_text(LISTED)
    inside("hooks", "install", AGENT)

    agents = {"HOME": os.environ["HOME"], "PATH": "/project/bin", "HARNESS_RUN": "job#1", "API_KEY": "secret"}
    reader, writer = os.pipe()
    assert "no-push" in denial(answer(tool_call(AGENT, FORCE_PUSH), env=agents, pass_fds=[writer]))
    os.close(writer)
    os.set_blocking(reader, False)
    assert os.read(reader, 1) == b""  # Nobody has its other end.
    os.close(reader)
    [service] = started_services(home.parent)
    environment = service.environ()
    assert environment["PATH"] == os.environ["PATH"]
    assert environment.keys().isdisjoint({"HARNESS_RUN", "API_KEY", "OPERATORS_KEY"})
    assert (service.cwd(), os.getsid(service.pid)) == ("/", service.pid)
    assert psutil.Process() not in service.parents()


def test_under_exec_it_outlives_a_stop_and_is_no_agents(home, tmp_path, harness):
    """`exec` adopts orphans, and ends all its children."""
    write_stopper(home)
    (home / "policy.toml").write_text(f"[memory.rules]\nenforce = ['{STOPPER}']\n")
    for name, command in (("ls", "ls"), ("push", FORCE_PUSH)):
        (tmp_path / name).write_text(json.dumps(tool_call(AGENT, command, call=name)))
    script = '"$@" <ls; echo started; read go; "$@" <push; sleep 100'
    command = [PROGRAM, "exec", "job", "--", "sh", "-c", script, "sh", *HOOK]
    with subprocess.Popen(command, cwd=tmp_path, stdin=-1, stdout=-1, stderr=-1, text=True) as run:
        assert run.stdout.readline() == "started\n"
        [service] = started_services(home.parent)
        assert agent_above(Home.of_user(), service.pid) is None
        assert STOPPER in run.communicate("\n", timeout=90)[1]
    assert started_services(home.parent) == [service]
    harness("rules", "clear", "job")


def test_a_start_that_fails_is_told_and_not_repeated_until_the_file_is_mended(listed, home, inside):
    (home / "policy.toml").write_text(LISTED + "nonsense = 1\n")
    warned = answer(tool_call(AGENT, FORCE_PUSH))["systemMessage"]
    assert "unchecked: the service cannot start" in warned and "policy.toml:3" in warned
    assert answer(prompt(AGENT, "other"))["systemMessage"] == warned
    assert "policy.toml:3" in denial(answer(tool_call(AGENT, "ls"), "--fail-closed"))
    inside("hooks", "install", AGENT)
    assert "was not judged: the service cannot start" in inside("doctor", code=1).stdout
    assert (home / "service.log").read_text().count("start refused") == 1

    long_ago = (home / "service.start").stat().st_mtime - background.RETRY_SECONDS
    os.utime(home / "service.start", (long_ago, long_ago))
    answer(prompt(AGENT))
    assert (home / "service.log").read_text().count("start refused") == 2

    (home / "policy.toml").write_text(LISTED)
    assert "no-push" in denial(answer(tool_call(AGENT, FORCE_PUSH)))


def test_with_a_faulty_file_it_starts_on_the_last_good_one_and_says_so(listed, home, inside):
    good = LISTED + "[sources]\ncommands = false\n"
    (home / "policy.toml").write_text(good)
    assert answer(prompt(AGENT)) is None
    inside("service", "stop")
    assert stat.S_IMODE((home / "policy.last-good").stat().st_mode) == 0o600

    (home / "policy.toml").write_text("enforce = [")
    assert "no-push" in denial(answer(tool_call(AGENT, FORCE_PUSH)))
    assert "policy.toml:1" in answer(prompt(AGENT))["systemMessage"]
    assert answer(tool_call(AGENT, "ls marker", call="c2"), "--fail-closed") is None
    assert "policy.toml:1" in inside("doctor", code=1).stdout
    stored = inside("events", "--type", "call", "--json", "--commands").stdout
    assert "c2" in stored and "marker" not in stored

    (home / "policy.toml").write_text(good)
    inside("reload")
    assert answer(prompt(AGENT, "other")) is None


def test_the_first_call_after_a_long_use_of_the_store_is_judged(listed, home):
    with open_store(Home.of_user().store, write=True):
        for session in ("s1", "s2"):
            warned = answer(tool_call(AGENT, FORCE_PUSH, session))["systemMessage"]
            assert "the service must wait, since another command is using the store" in warned
        assert (home / "service.log").read_text().count("start refused") == 1
    assert "no-push" in denial(answer(tool_call(AGENT, FORCE_PUSH)))


def test_an_ingest_gives_way_to_the_service_that_a_hook_starts(listed, home, tmp_path):
    file = write_events(tmp_path / "e.jsonl", [event(1), event(2)])
    given, hooks, handovers = tmp_path / "call.json", [], []
    given.write_text(json.dumps(tool_call(AGENT, FORCE_PUSH)))

    def call_a_hook(_):
        if not hooks:
            with given.open() as stdin:
                hooks.append(subprocess.Popen(HOOK, stdin=stdin, stdout=subprocess.PIPE))
        eventually(lambda: background.is_served(Home.of_user()))

    request = IngestRequest(paths=[str(file)])
    assert ingest_giving_way(connect(), request, call_a_hook, lambda: handovers.append(1)).admitted == 2
    assert handovers == [1]
    assert "no-push" in denial(json.loads(hooks[0].communicate()[0]))


def test_it_can_be_turned_off(home):
    configure(home)
    (home / "policy.toml").write_bytes(b"\xef\xbb\xbf" + (home / "policy.toml").read_bytes())
    assert "the service is not running" in answer(prompt(AGENT))["systemMessage"]
    assert not (home / "service.start").exists()


def test_a_socket_whose_policy_cannot_be_found_gets_no_service(tmp_path):
    """It would run with an empty enforce list, and so end the holds."""
    told = answer(prompt(AGENT), "--socket", tmp_path / "service.sock")
    assert "the service is not running" in told["systemMessage"]
    assert not (tmp_path / "service.start").exists()


def test_start_status_and_stop(listed, home, inside, tmp_path):
    assert "is not running" in inside("service", "status", code=1).stdout
    started = json.loads(inside("service", "start", "--json").stdout)
    [service] = started_services(home.parent)
    assert (started["running"], started["changed"], started["pid"]) == (True, True, service.pid)
    assert not json.loads(inside("service", "start", "--json").stdout)["changed"]

    line = json.loads(inside("hooks", "install", AGENT, "--json").stdout)["command"]
    calls = [
        "service stop",
        "service install",
        "service uninstall",
        "setup --undo",
        f"hooks uninstall {AGENT}",
    ]
    (agent := tmp_path / "claude").write_text('sh -c "$1"\n' + "".join(f'"$2" {each}\n' for each in calls))
    done = subprocess.run(
        ["sh", agent, line, PROGRAM], input=json.dumps(prompt(AGENT)), capture_output=True, text=True,
        env=os.environ | {"PATH": str(only_sh(tmp_path))},
    )  # fmt: skip
    assert done.stderr.count("only the operator") == len(calls)
    assert line in Path("~/.claude/settings.json").expanduser().read_text()

    service.send_signal(signal.SIGSTOP)
    assert "The next hook starts it" in inside("service", "stop").stdout
    eventually(lambda: not started_services(home.parent))
    assert "service stopped" in (home / "service.log").read_text()
    assert "is not running" in inside("service", "stop").stdout


def only_sh(folder):
    """A PATH with no real service manager."""
    (folder / "sh").symlink_to("/bin/sh")
    return folder
