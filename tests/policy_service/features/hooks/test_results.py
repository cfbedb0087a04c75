"""Results that reach the transcript only after the next hook has called."""

from types import SimpleNamespace

import pytest

from policy_service.features.hooks import results
from tests.policy_service.features.hooks.calls import AGENTS, configure
from tests.policy_service.features.hooks.sessions import Session, actions, assert_verifies
from tests.policy_service.runtime.running import running
from tests.support import write_rule

pytestmark = pytest.mark.usefixtures("no_starters")

UNTESTED = '!exists({"session": event.session, "action": "verify", "result": "ok"}, duration("1h"))'


@pytest.fixture
def pauses(monkeypatch):
    """Each takes a tenth of a second on a clock of its own, and `meanwhile` happens in it."""
    made = SimpleNamespace(count=0, meanwhile=lambda: None)

    def sleep(_):
        made.count += 1
        made.meanwhile()

    monkeypatch.setattr(results, "time", SimpleNamespace(sleep=sleep, monotonic=lambda: made.count / 10))
    return made


@pytest.fixture
def live(home):
    for name, when in {"r": f'invokes("deploy") && {UNTESTED}', "plain": 'invokes("halt")'}.items():
        write_rule(home / "rules", when, name, on="call", level="deny", target="run")
    write_rule(home / "rules", f'invokes("ship") && {UNTESTED}', "unlisted", on="call", level="deny")
    write_rule(home / "rules", UNTESTED, "end", on="turn_end", level="deny", target="run")
    configure(home, "r", "plain", "end")
    with running(home) as live:
        yield live


def late_session(live, agent, home):
    session = Session(live, agent, home, "late")
    session.prompt()
    session.flush()
    return session


@pytest.mark.slow
@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize("step", [lambda session: session.run("deploy"), Session.stop], ids=["call", "end"])
def test_a_window_holds_a_result_that_is_stored_a_moment_late(live, home, pauses, agent, step):
    session = late_session(live, agent, home)
    session.run("pytest")
    pauses.meanwhile = session.flush
    assert (step(session).rule, pauses.count) == ("", 1)
    session.read()
    assert actions(live) == actions(live, "end") == []
    assert_verifies(live)


@pytest.mark.slow
@pytest.mark.parametrize("written", ["before", "followed"])
def test_a_result_that_is_there_is_not_waited_for(live, home, pauses, written):
    session = Session(live, "claude-code", home, written)
    session.run("pytest")
    assert (session.run("deploy").rule, pauses.count) == ("", 0)


@pytest.mark.slow
def test_only_a_window_that_acts_waits_and_only_once_for_a_silent_transcript(live, home, pauses):
    session = late_session(live, "claude-code", home)
    assert [session.run(each).rule for each in ("make", "halt", "ship")] == ["", "plain", ""]
    assert pauses.count == 0
    assert [session.run(each).rule for each in ("deploy", "deploy", "make", "deploy")] == ["r", "r", "", "r"]
    assert pauses.count == 4


def test_no_call_waits_for_a_read_or_for_another_subagent(live, home, pauses):
    session = late_session(live, "claude-code", home)
    session.hook("PreToolUse", tool_name="Read", tool_use_id="a", tool_input={"file_path": "/w/app/a"})
    session.hook(
        "PreToolUse", tool_name="Bash", tool_use_id="b", tool_input={"command": "make"}, agent_id="x"
    )
    assert (session.run("deploy").rule, pauses.count) == ("r", 0)
