"""What is enforced stays so while the service is suspended or down, or its disk is full."""

import json
import resource
import signal
import subprocess
import sys

import psutil
import pytest

from policy_service.api.live import ClearRequest
from policy_service.processes import probe
from tests.cli.test_hook import PROGRAM, RULE, answer, denial
from tests.policy_service.features.hooks.calls import FORCE_PUSH, configure, prompt, tool_call
from tests.support import write_rule

AGENT = "claude-code"


@pytest.fixture
def held(served, home, monkeypatch):
    """The session `stopped` is stopped, and the harnesses `job` and `claude-code/held` are held."""
    when = 'event.type == "attempt" && "commit" in event.flags'
    write_rule(home / "rules", when, "no-commits", level="hold", target="harness")
    configure(home, RULE, "no-commits")
    served.start()
    assert answer(AGENT, tool_call(AGENT, FORCE_PUSH, "stopped"))
    assert not answer(AGENT, tool_call(AGENT, "git commit -m x", "old", cwd="/w/held"))
    with monkeypatch.context() as patch:
        patch.setenv("HARNESS_NAME", "job")
        patch.setenv("HARNESS_RUN", "job#1")
        assert not answer(AGENT, tool_call(AGENT, "git commit -m x", "supervised"))
    return served


def is_refused(given):
    return bool({"decision", "hookSpecificOutput"} & set(answer(AGENT, given) or ()))


def test_reload_writes_down_the_holds_of_a_store_that_came_without_them(held, home, inside):
    held.stop()
    (home / "holds.json").unlink()
    inside("reload")
    assert is_refused(tool_call(AGENT, "ls", "stopped", "next"))


def test_the_hook_obeys_the_last_holds_while_their_rule_is_listed(held, home, inside):
    call, new = tool_call(AGENT, "ls", "stopped", "next"), prompt(AGENT, "new", cwd="/w/held")
    others = [
        prompt(AGENT, "stopped"),
        prompt(AGENT, "old", cwd="/w/held"),
        prompt(AGENT, "namesake", cwd="/hobby/held"),
        tool_call(AGENT, "ls", "new", cwd="/w/held"),
    ]
    live = [answer(AGENT, each) for each in (call, new)]
    assert list(map(is_refused, others)) == [True, False, False, False]
    held.stop(signal.SIGKILL)
    assert [answer(AGENT, each) for each in (call, new)] == live
    assert list(map(is_refused, others)) == [True, False, False, False]

    (home / "policy.toml").write_text("[memory.rules")
    assert is_refused(call)
    for entry in ("no-commits", f"{RULE}@{'0' * 16}"):
        configure(home, entry)
        assert not is_refused(call)
    configure(home, RULE, "no-commits")
    inside("rules", "clear", "stopped")
    assert (is_refused(call), is_refused(new)) == (False, True)


def test_commands_give_up_on_a_suspended_service(held, home, inside, monkeypatch):
    held.api.live.clear(ClearRequest(name="claude-code/held"))
    held.process.send_signal(signal.SIGSTOP)
    monkeypatch.setattr(probe, "SILENCE_SECONDS", 0.2)

    def execute(name):
        script = (
            "import policy_service.processes.probe as p, cli.main as m; p.SILENCE_SECONDS = 0.2; m.main()"
        )
        command = [sys.executable, "-c", script, "exec", name, "--", "echo", "ran"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert done.stderr.count("gave no answer") == 1
        return done.returncode, done.stdout

    assert "held by the rule no-commits" in inside("gate", "job", code=75).stderr
    assert "holds last known" in inside("gate", "claude-code/held").stderr
    assert (execute("job"), execute("free")) == ((75, ""), (0, "ran\n"))
    (finding,) = json.loads(inside("doctor", "--json", code=1).stdout)["findings"]
    assert "kill -CONT" in finding["remedy"]
    for command in (["rules", "holds"], ["events"], ["reload"]):
        assert "gave no answer" in inside(*command, code=1).stderr
    configure(home, RULE)
    inside("gate", "job")


def no_room():
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))


@pytest.mark.skipif(sys.platform != "linux", reason="it limits another process")
def test_on_a_full_disk_the_hook_refuses_or_warns(held):
    def hook(command, session):
        given = json.dumps(tool_call(AGENT, command, session, "full"))
        output = subprocess.check_output([PROGRAM, "hook", AGENT], input=given, text=True, preexec_fn=no_room)
        return json.loads(output)

    psutil.Process(held.process.pid).rlimit(resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
    assert RULE in denial(hook(FORCE_PUSH, "fresh"))
    assert RULE in denial(hook("ls", "stopped"))
    assert "no room" in hook("git commit -m x", "other")["systemMessage"]
    assert "disk" in [each.check for each in held.api.admin.doctor().findings]


@pytest.mark.slow
@pytest.mark.parametrize("enforce", [[], [RULE]], ids=len)
def test_on_a_full_disk_exec_runs(home, harness, enforce):
    configure(home, *enforce)
    done = harness("exec", "job", "--", "echo", "ran", preexec_fn=no_room)
    assert done.stdout == "ran\n"
    assert "warning" in done.stderr


def test_on_a_full_disk_doctor_fails(harness):
    assert "is full" in harness("doctor", code=1, preexec_fn=no_room).stdout


def test_on_a_full_disk_exec_obeys_a_hold(held, harness):
    held.stop()
    harness("exec", "job", "--", "true", code=75, preexec_fn=no_room)
