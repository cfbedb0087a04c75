import json

import pytest

from harness_policy.times import HOUR, SECOND, format_time
from policy_engine.live.engine import Engine, RuleFailedError
from policy_service.api.agents import HookRequest
from policy_service.api.live import ClearRequest
from policy_service.runtime.followers import catch_up
from tests.policy_service.features.hooks.calls import (
    AGENTS,
    FORCE_PUSH,
    STOPPER,
    configure,
    enforce_on_commits,
    prompt,
    session_start,
    tool_call,
)
from tests.policy_service.runtime.running import running
from tests.support import write_rule

pytestmark = pytest.mark.usefixtures("no_starters")

RULE = STOPPER


def asking(live, agent, **environment):
    """A function from the hook's input to the rule that refuses it."""

    def ask(given):
        live.clock.now += SECOND
        return live.api.agents.answer_hook(
            HookRequest(agent=agent, input=json.dumps(given), **environment)
        ).rule

    return ask


def fires(live):
    return live.rows(f"SELECT mode, level FROM fires WHERE rule = '{RULE}' ORDER BY seq")


def assert_replays(live):
    verification = live.api.live.verify()
    assert (verification.differences, verification.unverified) == ([], [])


@pytest.mark.slow
@pytest.mark.parametrize("agent", AGENTS)
def test_a_stopped_session_gets_no_call_or_prompt_until_it_is_cleared(home, agent):
    configure(home, RULE)
    with running(home) as live:
        ask = asking(live, agent)
        assert ask(tool_call(agent, "git push --force-with-lease origin work", call="lease")) == ""
        assert ask(tool_call(agent, "echo 'git push --force'", call="echo")) == ""
        # By now the session's run has closed for idleness, which must not make the stop a late one.
        live.clock.now += 3 * HOUR
        live.service.tick_and_derive()

        assert ask(tool_call(agent, FORCE_PUSH)) == RULE
        assert [ask(tool_call(agent, "ls", call="c2")), ask(prompt(agent))] == [RULE, RULE]
        others = session_start(agent, "s2"), prompt(agent, "s2"), tool_call(agent, "ls", "s2")
        assert [ask(each) for each in others] == ["", "", ""]

        live.api.live.clear(ClearRequest(name="s1"))
        assert [ask(tool_call(agent, "ls", call="c3")), ask(prompt(agent))] == ["", ""]
        assert_replays(live)


def test_a_rule_whose_query_fails_lets_no_call_past_the_others(home, monkeypatch):
    write_rule(home / "rules", 'event.type == "attempt"')
    configure(home, RULE)
    fires_of = Engine._fires

    def failing(engine, db, state, *rest):
        if state.running.rule.name == "r":
            raise RuleFailedError(state.running, MemoryError())
        return fires_of(engine, db, state, *rest)

    monkeypatch.setattr(Engine, "_fires", failing)
    with running(home) as live:
        assert asking(live, "codex")(tool_call("codex", FORCE_PUSH)) == RULE
        assert [name for name, _ in live.service.writer.suspended] == ["r"]
        assert_replays(live)


def test_a_held_session_finishes_its_turn_and_gets_no_prompt(home):
    enforce_on_commits(home, "hold", "run")
    with running(home) as live:
        ask = asking(live, "codex")
        assert [ask(tool_call("codex", each, call=each)) for each in ("git commit -m x", "ls")] == ["", ""]
        assert [ask(prompt("codex")), ask(prompt("codex", "s2"))] == ["r", ""]


@pytest.mark.slow
@pytest.mark.parametrize("agent", AGENTS)
def test_a_held_harness_gets_no_new_session(home, agent):
    enforce_on_commits(home, "hold", "harness")
    with running(home) as live:
        ask = asking(live, agent)
        assert ask(tool_call(agent, "git commit -m x")) == ""
        assert [ask(session_start(agent, "new")), ask(prompt(agent, "new"))] == ["r", "r"]
        assert [ask(session_start(agent, source="compact")), ask(prompt(agent))] == ["", ""]
        assert ask(session_start(agent, "elsewhere", cwd="/w/other")) == ""


@pytest.mark.slow
def test_a_supervised_session_is_stopped_as_its_run(home):
    configure(home, RULE)
    with running(home) as live:
        live.send("opened", harness="nightly", run="nightly#1")
        ask = asking(live, "codex", harness="nightly", run="nightly#1")
        assert ask(tool_call("codex", FORCE_PUSH)) == RULE
        assert live.rows("SELECT scope, harness, run FROM holds") == [("harness", "nightly", "nightly#1")]
        assert ask(tool_call("codex", "ls", "same-run")) == RULE
        assert asking(live, "codex", harness="nightly", run="nightly#2")(prompt("codex", "next")) == RULE
        assert_replays(live)


@pytest.mark.slow
@pytest.mark.parametrize("transcript_first", [True, False])
def test_a_call_counts_once_whether_the_hook_or_the_transcript_is_first(home, tmp_path, transcript_first):
    configure(home, RULE)
    path = tmp_path / "s1.jsonl"
    call = {"type": "tool_use", "id": "s1-c1", "name": "Bash", "input": {"command": FORCE_PUSH}}
    with running(home) as live:
        line = {"type": "assistant", "sessionId": "s1", "cwd": "/w/app", "uuid": "u1"}
        line |= {"timestamp": format_time(live.clock.now), "message": {"content": [call]}}
        ask = asking(live, "claude-code")
        asked = line | {"type": "user", "uuid": "u0", "message": {"role": "user", "content": "push it"}}
        transcript = f"{json.dumps(asked)}\n{json.dumps(line)}\n"
        if transcript_first:
            path.write_text(transcript)
        assert ask(tool_call("claude-code", FORCE_PUSH, transcript_path=str(path))) == RULE
        if not transcript_first:
            path.write_text(transcript)
        assert ask(prompt("claude-code", transcript_path=str(path))) == RULE

        assert live.rows("SELECT count(*) FROM journal WHERE type = 'mark'") == [(1,)]  # It was read.
        attempts = live.rows("SELECT id FROM journal WHERE type = 'attempt'")
        assert attempts == [("attempt:claude-code:s1-c1",)]
        assert fires(live) == [("active", "stop")]
        assert_replays(live)


@pytest.mark.slow
@pytest.mark.parametrize("read_before", [True, False])
def test_a_command_of_a_codex_script_is_refused_and_fires_once(home, tmp_path, read_before):
    configure(home, RULE)
    path = tmp_path / "rollout.jsonl"
    script = f'await tools.exec_command({{cmd: "{FORCE_PUSH}"}})'
    with running(home) as live:
        ask = asking(live, "codex")

        def append(kind, **payload):
            line = {"timestamp": format_time(live.clock.now), "type": kind, "payload": payload}
            with path.open("a") as file:
                print(json.dumps(line), file=file)

        append("session_meta", id="s1", cwd="/w/app")
        if read_before:
            catch_up(live.service, path)
        live.clock.now += SECOND
        append("response_item", type="custom_tool_call", call_id="script", name="exec", input=script)
        assert ask(tool_call("codex", FORCE_PUSH, tool_use_id="exec-1", transcript_path=str(path))) == RULE
        attempts = live.rows("SELECT id, live FROM journal WHERE type = 'attempt'")
        assert attempts == [("attempt:codex:script", True)]
        assert_replays(live)


@pytest.mark.slow
def test_odd_input_is_still_checked(home, tmp_path):
    configure(home, RULE)
    (tmp_path / "bad.jsonl").write_bytes(b"\xff\x00 not a transcript\n")
    oddities = [
        {"transcript_path": str(tmp_path / "bad.jsonl")},
        {"transcript_path": "/w/\0.jsonl", "cwd": "/w/\0"},
        {"tool_use_id": None, "cwd": None, "newer_key": [1]},
        {"tool_input": {"command": f"echo \ud83d; {FORCE_PUSH}"}},
        {"agent_id": "a1", "agent_type": "Explore"},
    ]
    with running(home) as live:
        ask = asking(live, "claude-code")
        for number, odd in enumerate(oddities):
            assert ask(tool_call("claude-code", FORCE_PUSH, f"s'{number}", **odd)) == RULE, odd
        assert ask(tool_call("claude-code", "", "other", tool_name="mcp__x__y", tool_input="text")) == ""


def test_the_offered_command_clears_only_that_hold(home):
    configure(home, RULE)
    with running(home) as live:
        request = HookRequest(agent="codex", input=json.dumps(tool_call("codex", FORCE_PUSH)))
        answer = live.api.agents.answer_hook(request)
    assert answer.for_user.endswith(f"harness rules clear s1 --rule {RULE}")
    assert RULE in answer.for_model
    assert "clear" not in answer.for_model
