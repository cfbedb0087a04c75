from pathlib import Path

import pytest

from fleet_memory.agents.formats import Readers
from fleet_memory.settings import IDLE_CLOSE, SourceSettings
from harness_policy.times import MINUTE, SECOND, to_micros
from tests.fleet_memory.agents.builders import START, ClaudeCode
from tests.fleet_memory.agents.reading import marks, observe, read_lines, tools, winners

T0 = to_micros(START)
RED = "=== 2 failed, 1 passed in 0.4s ==="


def test_a_call_is_one_event_at_the_time_of_its_result():
    session = ClaudeCode().call("Edit", {"file_path": "/w/app/src/a.py"}, "toolu_1").wait(seconds=5).result()
    [edit] = tools(session)
    assert (edit.id, edit.at_us, edit.session) == ("claude-code:toolu_1", T0 + 7 * SECOND, "s1")
    assert (edit.project, edit.repo, edit.branch) == ("app", "local/app", "main")
    assert (edit.tool, edit.action, edit.result, edit.paths) == ("Edit", "edit", "ok", ("src/a.py",))


@pytest.mark.parametrize(
    ("command", "text", "error", "result"),
    [
        ("pytest", "", False, "ok"),
        ("pytest", "Exit code 1\n", True, "failed"),
        ("pytest", "boom", True, "failed"),
        ("pytest | tail", RED, False, "failed"),
        ("pytest | tail", [{"type": "text", "text": RED}], False, "failed"),
        ("pytest | tail", "", False, "unknown"),
        ('pytest -q; echo "exit: $?"', "exit: 1", False, "failed"),
        ("go test ./... | head -1", "ok  app/a  0.1s", False, "unknown"),
        ("go test ./... | head -5", "ok  app/a  0.1s", False, "ok"),
        ("pytest", "Command running in background with ID: b1", False, "unknown"),
        ("pytest", "Exit code 137\n[Request interrupted by user for tool use]", True, "unknown"),
        ("pytest", "The user doesn't want to proceed with this tool use.", True, "denied"),
        ("pytest", "<tool_use_error>Sibling tool call errored</tool_use_error>", True, "denied"),
        ("pytest", "<tool_use_error>Cancelled: parallel tool call Bash", True, "denied"),
        ("pytest", "PreToolUse:Bash hook error: no", True, "denied"),
        ("pytest", "Permission to use Bash has been denied.", True, "denied"),
        ("pytest", "Exit code 1\nThe user doesn't want to", True, "failed"),
        ("cat notes", "The user doesn't want to", False, "ok"),
    ],
)
def test_results(command, text, error, result):
    assert tools(ClaudeCode().call("Bash", {"command": command}).result(text, error))[0].result == result


@pytest.mark.parametrize(
    ("arguments", "details"),
    [({"run_in_background": True}, {}), ({}, {"backgroundTaskId": "b1"}), ({}, {"interrupted": True})],
)
def test_an_unfinished_verify_is_unknown(arguments, details):
    session = ClaudeCode().call("Bash", {"command": "pytest", **arguments}).result(toolUseResult=details)
    assert tools(session)[0].result == "unknown"


def test_an_edit_that_does_not_apply_failed():
    session = ClaudeCode().call("Edit", {"file_path": "a.py"})
    assert tools(session.result("<tool_use_error>String to replace not found", True))[0].result == "failed"


def test_a_result_may_precede_its_call():
    session = ClaudeCode().bash("pytest | tail", RED)
    in_order = tools(session)
    session.records.reverse()
    [event] = tools(session)
    assert (event.result, event.at_us) == ("failed", in_order[0].at_us)


def test_an_attempt_comes_at_once_and_silence_ends_the_call():
    session = ClaudeCode().call(
        "Bash", {"command": "git push -f https://a:secret-remote@h"}, "toolu_1", tokens=7
    )
    reader = Readers(SourceSettings()).open("claude-code", Path("s1.jsonl"), None)
    reader.feed(session.lines()[0])
    [attempt] = reader.drain(T0).observations
    assert (attempt.id, attempt.at_us, attempt.tokens) == ("attempt:claude-code:toolu_1", T0 + SECOND, 0)
    assert b"secret-remote" not in reader.state()
    assert reader.deadline() == T0 + SECOND + IDLE_CLOSE
    assert reader.drain(reader.deadline() - 1).observations == []
    call, end = reader.drain(reader.deadline()).observations
    assert (call.result, call.at_us, call.tokens, end.mark) == ("unknown", T0 + SECOND, 7, "turn-end")
    assert reader.deadline() is None


@pytest.mark.parametrize(("minutes", "results"), [(29, ["ok"]), (31, ["unknown", "ok"])])
def test_a_gap_in_history_counts_as_silence(minutes, results):
    session = ClaudeCode().call("Bash", {"command": "pytest"}).wait(minutes=minutes).result()
    assert [event.result for event in tools(session)] == results


def test_progress_keeps_a_long_call_alive():
    session = ClaudeCode().call("Bash", {"command": "pytest"}).wait(minutes=20)
    session.line("progress", data={"type": "bash_progress"}).wait(minutes=20).result()
    [event] = tools(session)
    assert (event.result, event.at_us) == ("ok", T0 + 40 * MINUTE + 3 * SECOND)


@pytest.mark.parametrize("stop", ["end_turn", None])
@pytest.mark.parametrize("closers", [(), ("turn_duration",), ("stop_hook_summary", "turn_duration")])
def test_each_turn_ends_once_in_every_version(stop, closers):
    session = ClaudeCode()
    for _ in range(2):
        session.prompt().reply(stop=None).bash("ls").reply(stop=stop, tokens=5)
        for subtype in closers:
            session.line("system", subtype=subtype)
    found = [(each.mark, each.tokens) for each in observe(session) if each.mark]
    assert found == [("user-message", 0), ("turn-end", 5)] * 2


@pytest.mark.parametrize(
    ("content", "keys", "typed"),
    [
        ([{"type": "text", "text": "<ide_selection>x"}, {"type": "text", "text": "Why?"}], {}, True),
        ("Go", {"origin": {"kind": "human"}}, True),
        ("Go", {"origin": {"kind": "task-notification"}}, False),
        ("Go", {"isMeta": True}, False),
        ("Go", {"isCompactSummary": True}, False),
        ("Go", {"isSidechain": True}, False),
        ("<command-name>/clear", {}, False),
        ([{"type": "text", "text": "[Request interrupted by user]"}], {}, False),
    ],
)
def test_only_typed_prompts_are_user_messages(content, keys, typed):
    assert marks(ClaudeCode().prompt(content, **keys)) == ["user-message"] * typed


def test_other_marks():
    session = ClaudeCode().line("system", subtype="compact_boundary").call("Agent", {}).result()
    session.line("attachment", attachment={"type": "queued_command", "commandMode": "prompt"})
    session.reply(stop="stop_sequence", isApiErrorMessage=True)
    assert marks(session) == ["compaction", "subagent", "user-message", "error", "turn-end"]


def test_a_message_over_several_lines_counts_once():
    session = ClaudeCode().reply(stop=None, tokens=3, message="m").bash("ls", tokens=10, message="m")
    session.bash("pwd", tokens=25, message="m").reply(tokens=4)
    assert [each.tokens for each in observe(session)] == [10, 15, 4]


def test_a_subagent_counts_once_through_its_file_and_progress_lines():
    child = ClaudeCode(agent="a1").prompt().bash("ls", tokens=10).reply(tokens=30)
    parent = ClaudeCode().call("Task", {}, "toolu_task", tokens=100)
    for record in child.records[:3]:
        parent.progress(record)
    parent.result(call_id="toolu_task")
    assert sum(each.tokens for each in observe(parent)) == 110
    assert (marks(parent) + marks(child)).count("subagent") == 1
    both = winners(observe(parent) + observe(child))
    assert sum(each.tokens for each in both) == 140
    assert sorted((each.tool, each.session) for each in both if each.tool) == [("Bash", "s1"), ("Task", "s1")]


def test_a_subagent_inside_the_main_file_ends_no_turn():
    session = ClaudeCode().prompt().call("Task", {}, "toolu_task")
    session.prompt(isSidechain=True).reply(isSidechain=True, tokens=8).result(call_id="toolu_task").reply()
    assert marks(session) == ["user-message", "subagent", "turn-end"]
    assert tools(session)[0].tokens == 8


@pytest.mark.parametrize("finished", [True, False])
def test_a_copy_gives_way_to_the_original(finished):
    original = ClaudeCode("z").prompt().call("Bash", {"command": "git commit"}, tokens=10)
    fork = (original.result().reply(stop=None, tokens=5) if finished else original).fork("a")
    if not finished:
        original.result()
    fork.prompt().bash("ls", tokens=1)
    both = winners(observe(fork) + observe(original))
    assert [each for each in both if each.session == "z"] == observe(original)
    own = [(each.mark, each.tokens) for each in both if each.session == "a"]
    assert own == [("user-message", 0), ("", 1), ("turn-end", 0)]


def test_a_marked_copy_names_the_session_that_made_it():
    assert tools(ClaudeCode("new").bash("ls", forkedFrom={"sessionId": "old"}))[0].session == "old"


def test_the_project_stays_when_the_folder_changes_and_head_is_no_branch():
    session = ClaudeCode().prompt()
    session.cwd, session.branch = "/w/other", "HEAD"
    [event] = tools(session.bash("ls"))
    assert (event.project, event.repo, event.branch) == ("app", "local/other", "")


def test_a_subagent_that_starts_deeper_keeps_the_project():
    lines = ClaudeCode(cwd="/w/my.app/web", agent="a1").edit("a.ts").lines()
    [_, edit] = read_lines("claude-code", lines, Path("projects/-w-my-app/s1/subagents/a.jsonl")).observations
    assert (edit.project, edit.paths) == ("my.app", ("web/a.ts",))
