"""The installed hook program, with a real service and with one that is down or faulty."""

import json
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from cli import hook
from policy_service.api.live import ClearRequest
from policy_service.config.home import Home
from policy_service.features.fires import FiresRequest
from policy_service.features.hooks.install import install_hook
from tests.policy_service.features.hooks.calls import (
    AGENTS,
    FORCE_PUSH,
    STOPPER,
    configure,
    hook_input,
    prompt,
    session_start,
    tool_call,
    write_stopper,
)
from tests.support import write_rule

PROGRAM = Path(sys.executable).with_name("harness-policy")
RULE = STOPPER


def call(agent, given, *flags):
    text = given if isinstance(given, str) else json.dumps(given)
    return subprocess.run([PROGRAM, "hook", agent, *flags], input=text, capture_output=True, text=True)


def answer(agent, given, *flags):
    done = call(agent, given, *flags)
    assert (done.returncode, done.stderr) == (0, "")
    assert '"allow"' not in done.stdout
    return json.loads(done.stdout) if done.stdout else None


def denial(answered):
    """The reason that the model reads."""
    output = dict(answered["hookSpecificOutput"])
    reason = output.pop("permissionDecisionReason")
    assert output == {"hookEventName": "PreToolUse", "permissionDecision": "deny"}
    return reason


def test_with_a_real_service(served, home, tmp_path):
    """One story, since starting a service is slow."""
    when = 'event.type == "attempt" && "commit" in event.flags'
    write_rule(home / "rules", when, "no-commits", level="hold", target="harness")
    write_stopper(home)
    served.start()
    for agent in AGENTS:
        assert answer(agent, tool_call(agent, FORCE_PUSH, f"{agent}-unlisted")) is None
    fires = served.api.live.fires(FiresRequest(rule=RULE)).fires
    assert [fire.action for fire in fires] == ["notify", "notify"]

    configure(home, RULE, "no-commits")
    served.api.admin.reload()
    for agent in AGENTS:
        _check_a_stop(served, agent)
        _check_a_held_harness(agent)
    _check_that_an_agent_cannot_clear(served, tmp_path)

    verification = served.api.live.verify()
    assert (verification.differences, verification.unverified) == ([], [])
    assert "Traceback" not in served.log


def _check_a_stop(served, agent):
    assert answer(agent, session_start(agent, agent)) is None
    assert answer(agent, tool_call(agent, "ls", agent, "before")) is None
    # Codex's is past the size of other requests.
    command = FORCE_PUSH if agent == "claude-code" else f"{FORCE_PUSH} # {'x' * 5_000_000}"
    refused = answer(agent, tool_call(agent, command, agent))
    assert RULE in denial(refused)
    assert "rules clear" not in denial(refused)
    if agent == "codex":
        assert list(refused) == ["hookSpecificOutput"]
    else:
        assert refused["continue"] is False
        assert f"harness rules clear {agent} --rule {RULE}" in refused["stopReason"]
    assert RULE in denial(answer(agent, tool_call(agent, "ls", agent, "after")))
    blocked = answer(agent, prompt(agent, agent))
    assert (list(blocked), blocked["decision"]) == (["decision", "reason"], "block")

    served.api.live.clear(ClearRequest(name=agent, rule=RULE))
    assert answer(agent, prompt(agent, agent)) is None


def _check_a_held_harness(agent):
    assert answer(agent, tool_call(agent, "git commit -m x", f"{agent}-old", cwd="/w/held")) is None
    started = answer(agent, session_start(agent, f"{agent}-new", cwd="/w/held"))
    assert f"no-commits has held {agent}/held" in started["systemMessage"]
    assert started.get("continue") is (False if agent == "claude-code" else None)
    assert answer(agent, prompt(agent, f"{agent}-new", cwd="/w/held"))["decision"] == "block"


def _check_that_an_agent_cannot_clear(served, folder):
    installed = install_hook("claude-code", served.home, fail_closed=False).command
    agent = folder / "claude"
    agent.write_text('sh -c "$1"\n"$2" rules clear own\n"$2" rules allow r@01234567/e\nexit $?\n')
    given = json.dumps(tool_call("claude-code", FORCE_PUSH, "own"))
    done = subprocess.run(["sh", agent, installed, PROGRAM], input=given, capture_output=True, text=True)
    assert RULE in denial(json.loads(done.stdout))
    assert done.returncode == 1
    assert done.stderr.count("only the operator") == 2
    assert "own" in [hold.held for hold in served.api.live.holds().holds]


@pytest.mark.slow
@pytest.mark.parametrize("agent", AGENTS)
def test_with_the_service_down_work_goes_on_and_each_session_is_told_once(agent, home):
    configure(home)
    told = answer(agent, tool_call(agent, FORCE_PUSH))
    assert list(told) == ["systemMessage"]
    assert "the service is not running" in told["systemMessage"]
    assert answer(agent, tool_call(agent, FORCE_PUSH)) is None
    assert answer(agent, prompt(agent, "s2")) == told


@pytest.mark.slow
@pytest.mark.parametrize("agent", AGENTS)
def test_fail_closed_refuses_with_the_service_down(agent, home):
    configure(home)
    refused = answer(agent, tool_call(agent, "ls"), "--fail-closed")
    assert list(refused) == ["hookSpecificOutput"]
    assert "the service is not running" in denial(refused)
    assert answer(agent, prompt(agent), "--fail-closed")["decision"] == "block"
    # To block the end of a turn would send the agent back for as long as the service is down.
    assert list(answer(agent, hook_input(agent, "Stop"), "--fail-closed")) == ["systemMessage"]


@pytest.mark.parametrize("given", ["", "[]", '{"hook_event_name": 1}', "[" * 100_000], ids=len)
def test_unreadable_input_blocks_only_when_closed(given):
    assert list(answer("codex", given)) == ["systemMessage"]
    closed = call("codex", given, "--fail-closed")
    assert (closed.returncode, closed.stdout) == (2, "")
    assert "not a JSON object" in closed.stderr


def test_a_mistyped_command_line_does_not_block():
    assert "usage:" in answer("claude", tool_call("claude-code", "ls"), "--what")["systemMessage"]


@pytest.fixture
def listener(tmp_path_factory):
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(tmp_path_factory.mktemp("s") / "s"))
        server.listen()
        server.settimeout(60)
        yield server


@pytest.mark.parametrize(
    "reply",
    [b"", b'HTTP/1.1 500 x\r\n\r\n{"message": "full"}', b'HTTP/1.1 200 OK\r\n\r\n{"rule": "r", "for_'],
    ids=["hangs-up", "fails", "cut-short"],
)
def test_a_faulty_service_blocks_only_when_closed(listener, reply):
    def serve():
        for _ in range(2):
            with listener.accept()[0] as connection:
                connection.recv(2**16)
                connection.sendall(reply)

    threading.Thread(target=serve, daemon=True).start()
    given, flags = tool_call("codex", "ls"), ["--socket", listener.getsockname()]
    assert list(answer("codex", given, *flags)) == ["systemMessage"]
    assert "could not check" in denial(answer("codex", given, *flags, "--fail-closed"))


def test_the_stop_of_its_process_tree_does_not_lose_the_denial(listener):
    command = [PROGRAM, "hook", "codex", "--socket", listener.getsockname()]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:
        child.stdin.write(json.dumps(tool_call("codex", FORCE_PUSH)))
        child.stdin.close()
        with listener.accept()[0] as connection:
            connection.recv(2**16)
            child.terminate()
            connection.sendall(b'HTTP/1.1 200 OK\r\n\r\n{"rule": "r", "for_model": "no", "for_user": "no"}')
        assert denial(json.load(child.stdout)) == "no"
    assert child.returncode == 0


@pytest.mark.parametrize("given", [prompt("codex"), tool_call("codex", "ls")], ids=["prompt", "call"])
def test_a_killed_hook_leaves_no_input_behind(listener, given):
    path = Path(listener.getsockname())
    with subprocess.Popen([PROGRAM, "hook", "codex", "--socket", path], stdin=subprocess.PIPE) as child:
        child.stdin.write(json.dumps(given | {"prompt": "x" * 200_000}).encode())
        child.stdin.close()
        with listener.accept()[0] as connection:
            connection.recv(1)
            child.kill()
    assert list(path.parent.iterdir()) == [path]


def test_a_silent_service_is_given_up_on(listener):
    script = "import sys, cli.hook as h; h.DEADLINE_SECONDS = 0.05; sys.exit(h.run_hook(sys.argv[1:]))"
    command = [sys.executable, "-c", script, "codex", "--socket", listener.getsockname()]
    output = subprocess.check_output(command, input=json.dumps(prompt("codex")), text=True)
    assert "no answer came" in json.loads(output)["systemMessage"]


def test_it_imports_nothing_but_the_standard_library(listener):
    def serve():
        for _ in range(2):
            with listener.accept()[0] as connection:
                connection.recv(2**16)
                connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n{}")

    threading.Thread(target=serve, daemon=True).start()
    line = PROGRAM, "hook", "codex", "--socket", listener.getsockname()

    def imported(*arguments):
        command = [sys.executable, "-X", "importtime", *arguments]
        trace = subprocess.run(command, input=json.dumps(prompt("codex")), capture_output=True, text=True)
        return {line.rpartition("|")[2].strip().partition(".")[0] for line in trace.stderr.splitlines()}

    assert imported(*line) - imported("-c", "pass") - sys.stdlib_module_names == {
        "cli",
        "fleet_memory",
        "harness_policy",
    }
    assert imported(*line).isdisjoint({"typing", "pathlib", "dataclasses"} - imported("-c", "pass"))


@pytest.mark.parametrize(
    "environment", [{}, {"HARNESS_POLICY_HOME": "~/p"}, {"XDG_STATE_HOME": "/w/state"}], ids=str
)
def test_it_looks_for_the_socket_where_the_service_puts_it(monkeypatch, environment):
    monkeypatch.delenv("HARNESS_POLICY_HOME")
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert hook.default_socket() == str(Home.of_user().socket)
