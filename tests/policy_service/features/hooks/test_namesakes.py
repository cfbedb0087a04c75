"""Calls that share an id, sessions that share calls, and projects that share a name."""

import os
import subprocess

import pytest

from harness_policy.times import MINUTE, SECOND, to_datetime
from policy_service.api.live import ClearRequest
from policy_service.api.runs import GateRequest
from policy_service.runtime.followers import catch_up
from tests.fleet_memory.agents.builders import ClaudeCode, Codex
from tests.policy_service.features.hooks.calls import (
    AGENTS,
    FORCE_PUSH,
    configure,
    enforce_on_commits,
    prompt,
    tool_call,
)
from tests.policy_service.features.hooks.test_checkpoint import RULE, asking, assert_replays
from tests.policy_service.runtime.running import running
from tests.support import write_rule

pytestmark = pytest.mark.usefixtures("no_starters")

BUILDERS = {"claude-code": ClaudeCode, "codex": Codex}


def git(folder, *words):
    identity = ["-c", "user.name=t", "-c", "user.email=t@example.com"]
    subprocess.run(["git", "-C", folder, *identity, *words], check=True, capture_output=True)


def checkout(folder, remote=""):
    folder.mkdir(parents=True)
    git(folder, "init", "-b", "main")
    git(folder, "commit", "--allow-empty", "-m", "first")
    if remote:
        git(folder, "remote", "add", "origin", remote)
    return str(folder)


def events(live, kind):
    return live.rows(f"SELECT id, session FROM journal WHERE type = '{kind}' ORDER BY at_us")


@pytest.mark.slow
@pytest.mark.parametrize("agent", AGENTS)
def test_every_report_under_one_id_is_judged_and_is_one_event_with_its_line(home, tmp_path, agent):
    configure(home, RULE)
    with running(home) as live:
        ask, files = asking(live, agent), {}
        calls = [("s1", "git commit -m x"), ("s2", FORCE_PUSH), ("s1", FORCE_PUSH), ("s1", FORCE_PUSH)]
        for session, command in calls:
            live.clock.now += 2 * MINUTE
            file = files.setdefault(session, BUILDERS[agent](session, start=to_datetime(live.clock.now)))
            file.now = to_datetime(live.clock.now)
            file.bash(command, call_id="c")
            refused = ask(tool_call(agent, command, session, tool_use_id="c"))
            assert refused == (RULE if command == FORCE_PUSH else "")
            if refused:
                live.api.live.clear(ClearRequest(name=session))
        attempts = events(live, "attempt")
        assert [session for _, session in attempts] == [session for session, _ in calls]
        assert attempts[0][0] == f"attempt:{agent}:c"

        for session in ("s2", "s1"):
            catch_up(live.service, files[session].write(tmp_path / f"{session}.jsonl"))
        assert events(live, "attempt") == attempts
        assert [(f"attempt:{event}", session) for event, session in events(live, "tool")] == attempts
        assert_replays(live)


@pytest.mark.slow
def test_a_call_is_judged_though_an_imported_event_has_its_id(home):
    configure(home, RULE)
    with running(home) as live:
        live.send("attempt", id="attempt:codex:s1-c1", harness="other", run="other#1")
        assert asking(live, "codex")(tool_call("codex", FORCE_PUSH)) == RULE


@pytest.mark.slow
def test_a_hooked_call_whose_copy_is_read_first_ends_as_one_event(home, tmp_path):
    with running(home) as live:
        original = ClaudeCode("z", start=to_datetime(live.clock.now)).bash("git commit", call_id="z-c1")
        asking(live, "claude-code")(tool_call("claude-code", "git commit", "z"))
        paths = original.write(tmp_path / "z.jsonl"), original.fork("a").write(tmp_path / "a.jsonl")
        for path in reversed(paths):
            catch_up(live.service, path)
        assert events(live, "attempt") == [("attempt:claude-code:z-c1", "z")]
        assert [session for _, session in events(live, "tool")] == ["z"]
        assert_replays(live)


@pytest.mark.starters
def test_a_workflow_subagent_is_judged_with_its_own_transcript(home, tmp_path):
    with running(home) as live:
        start = to_datetime(live.clock.now - MINUTE)
        main = ClaudeCode(start=start).prompt().write(tmp_path / "s1.jsonl")
        own = ClaudeCode(start=start, agent="a1").bash("pytest", "1 failed", code=1)
        own.write(tmp_path / "s1/subagents/workflows/wf_1/agent-a1.jsonl")
        call = tool_call("claude-code", "git commit -m x", transcript_path=str(main), agent_id="a1")
        asking(live, "claude-code")(call)
        assert live.rows("SELECT rule FROM fires") == [("commit-on-red",)]


@pytest.mark.slow
@pytest.mark.parametrize("line_first", [True, False])
@pytest.mark.parametrize(("began", "now", "refused"), [("work", "main", "r"), ("main", "work", "")])
def test_codex_pushes_the_branch_that_is_checked_out_now(home, tmp_path, began, now, refused, line_first):
    when = 'event.type == "attempt" && "pushes-default" in event.flags'
    write_rule(home / "rules", when, level="stop", target="run")
    configure(home, "r")
    app, path = checkout(tmp_path / "app"), tmp_path / "rollout.jsonl"
    with running(home) as live:
        thread = Codex("s1", app, began, to_datetime(live.clock.now)).prompt()
        live.clock.now += 5 * SECOND
        catch_up(live.service, thread.write(path))
        git(app, "checkout", "-B", now)
        os.utime(f"{app}/.git/HEAD", ns=(0, live.clock.now * 1000))
        thread.wait(seconds=5).call("exec_command", {"cmd": "git push"}, "s1-c1")
        live.clock.now += 5 * SECOND
        if line_first:
            thread.write(path)
        assert (
            asking(live, "codex")(tool_call("codex", "git push", cwd=app, transcript_path=str(path)))
            == refused
        )
        catch_up(live.service, thread.write(path))
        assert live.rows("SELECT branch FROM journal WHERE type = 'attempt'") == [(now,)]
        assert_replays(live)


@pytest.mark.slow
@pytest.mark.parametrize("remotes", [True, False])
@pytest.mark.parametrize("agent", AGENTS)
def test_a_hold_on_a_project_spares_another_of_the_same_name(home, tmp_path, agent, remotes):
    enforce_on_commits(home, "hold", "harness")
    url = "https://forge.example/{}/api.git".format if remotes else lambda _: ""
    work, hobby = checkout(tmp_path / "work/api", url("work")), checkout(tmp_path / "hobby/api", url("me"))
    clone = checkout(tmp_path / "again/api", url("work") or work)
    git(work, "worktree", "add", tmp_path / "tree")
    with running(home) as live:
        ask = asking(live, agent)

        def refusals():
            folders = work, clone, str(tmp_path / "tree"), hobby
            return [ask(prompt(agent, "new", cwd=folder)) for folder in folders]

        ask(tool_call(agent, "git commit -m x", cwd=work))
        assert refusals() == ["r", "r", "r", ""]
        assert live.api.runs.gate(GateRequest(harness=f"{agent}/api")).held
        ask(tool_call(agent, "git commit -m x", "s2", cwd=hobby))  # within the first fire's cooldown
        assert refusals() == ["r"] * 4
        live.api.live.clear(ClearRequest(name=f"{agent}/api"))
        assert refusals() == [""] * 4
        assert_replays(live)
