import json

import pytest

from harness_policy.times import to_micros
from tests.fleet_memory.agents.builders import Codex
from tests.fleet_memory.agents.reading import marks, observe, read_lines, tools

RED = "=== 2 failed, 1 passed in 0.4s ==="
PATCH = "*** Begin Patch\n*** Update File: src/a.py\n*** End Patch"
DONE = "Script completed\nWall time 1.0 seconds\nOutput:\n"


def run(*commands):
    return "\n".join(f"text(await tools.exec_command({{cmd: {json.dumps(each)}}}));" for each in commands)


def printed(**keys):
    return json.dumps({"chunk_id": "a", "output": "", **keys})


def test_a_call_is_one_event_at_the_time_of_its_result():
    thread = Codex().bash("pytest", code=1, call_id="call_1")
    [event] = tools(thread)
    assert (event.id, event.at_us, event.session) == ("codex:call_1", to_micros(thread.now), thread.session)
    assert (event.project, event.repo, event.branch) == ("app", "forge.example/acme/app", "main")
    assert (event.tool, event.action, event.result) == ("exec_command", "verify", "failed")


@pytest.mark.parametrize(
    ("output", "result"),
    [
        ('{"output":"","metadata":{"exit_code":0}}', "ok"),
        ('{"output":"","metadata":{"exit_code":2}}', "failed"),
        ("failed in sandbox: exit code: 1, stdout: ", "failed"),
        ("Exit code: 0\nWall time: 1 seconds\nOutput:\nProcess exited with code 1", "ok"),
        ("Command: x\nOutput:\nExit code: 0\nChunk ID: a\nProcess exited with code 1\nOutput:\n", "failed"),
        ("Process running with session ID 7\nOutput:\n", "unknown"),
        ("something new", "unknown"),
        ("exec command rejected by user", "denied"),
        ("aborted by user after 3.2s", "denied"),
        ("failed to parse function arguments: missing field", "denied"),
        ('exec_command failed for `pytest`: CreateProcess { message: "Rejected(..)" }', "denied"),
    ],
)
def test_results(output, result):
    assert tools(Codex().call("exec_command", {"cmd": "pytest"}).output(output))[0].result == result


@pytest.mark.parametrize(
    ("command", "output", "result"),
    [
        ('pytest -q; echo "exit: $?"', "exit: 1", "failed"),
        ("go test ./... | head -1", "ok  app/a  0.1s", "unknown"),
        ("go test ./... | head -5", "ok  app/a  0.1s", "ok"),
    ],
)
def test_a_summary_is_read_in_the_light_of_its_command(command, output, result):
    assert tools(Codex().bash(command, output))[0].result == result


def test_every_shell_shape_gives_the_same_call():
    thread = Codex().bash("pytest -q").call("shell", {"command": ["bash", "-lc", "pytest -q"]}).exited()
    thread.call("shell_command", {"command": "pytest -q"}).exited().call("exec", run("pytest -q"))
    thread.output(DONE, printed(exit_code=0))
    thread.line("response_item", type="local_shell_call", call_id="c", action={"command": ["pytest", "-q"]})
    events = tools(thread.exited(call_id="c"))
    assert [(each.action, each.result, each.digest) for each in events] == [
        ("verify", "ok", events[0].digest)
    ] * 5


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("apply_patch", PATCH),
        ("shell", {"command": ["apply_patch", PATCH]}),
        ("shell", {"command": ["bash", "-lc", f"apply_patch <<'E'\n{PATCH}\nE"]}),
        ("exec", f"const patch = {json.dumps(PATCH)}; await tools.apply_patch(patch);"),
    ],
)
def test_every_patch_shape_is_an_edit(tool, arguments):
    [event] = tools(Codex().call(tool, arguments).output("apply_patch verification failed: no match"))
    assert (event.action, event.paths, event.result) == ("edit", ("src/a.py",), "failed")


def test_other_tools():
    thread = Codex().call("spawn_agent", {}).output("{}").call("find", {}, namespace="mcp__docs")
    thread.event("mcp_tool_call_end", call_id=thread.last_call, result={"Err": "down"}).output("down")
    assert [(each.tool, each.result) for each in tools(thread)] == [
        ("spawn_agent", "ok"),
        ("mcp__docs__find", "failed"),
    ]
    assert marks(thread) == ["subagent", "turn-end"]


def test_a_result_may_precede_its_call():
    thread = Codex().bash("pytest | tail", RED)
    thread.records[1:] = thread.records[:0:-1]
    assert [each.result for each in tools(thread)] == ["failed"]


@pytest.mark.parametrize(("command", "middle", "code"), [("pytest", "", 1), ("pytest | tail", RED, 0)])
def test_polls_are_no_events_and_bring_the_result(command, middle, code):
    thread = Codex().call("exec_command", {"cmd": command}, "call_1").running(7)
    thread.call("write_stdin", {"session_id": 7}).running(7, middle)
    thread.call("write_stdin", {"session_id": 7}).exited(code)
    [event] = tools(thread)
    assert (event.id, event.result, event.at_us) == ("codex:call_1", "failed", to_micros(thread.now))


@pytest.mark.parametrize("report_first", [True, False])
def test_an_end_event_brings_the_exit_code(report_first):
    thread = Codex().call("exec_command", {"cmd": "pytest"}).running(7)
    thread.event("exec_command_end", call_id=thread.last_call, exit_code=1)
    if report_first:
        thread.records[2:] = thread.records[:1:-1]
    assert [each.result for each in tools(thread)] == ["failed"]


@pytest.mark.parametrize(
    ("script", "texts", "action", "result"),
    [
        (run("pytest"), [""], "verify", "unknown"),
        (run("pytest"), [RED], "verify", "failed"),
        (run("pytest | tail"), [printed(exit_code=0, output=f"x\n{RED}")], "verify", "failed"),
        (run("rg x", "pytest"), [printed(exit_code=1), printed(exit_code=0)], "verify", "ok"),
        (run("rg x", "pytest"), [printed(exit_code=0), printed(exit_code=1)], "verify", "failed"),
        (run("rg x", "pytest"), [printed(exit_code=1)], "verify", "unknown"),
        (run("pytest", "mypy"), [printed(exit_code=0)], "verify", "unknown"),
        (run("cat a.json"), ['{"exit_code": 3}'], "read", "unknown"),
        (
            "// it's {\nawait tools.exec_command({'workdir': '/w/app', 'cmd': `pytest`})",
            [""],
            "verify",
            "unknown",
        ),
        (run("echo \"cmd: 'pytest'\" | python"), [printed(exit_code=0)], "exec", "ok"),
        (
            "for (const cmd of all) text(await tools.exec_command({cmd}))",
            [printed(exit_code=0), printed(exit_code=2)],
            "exec",
            "failed",
        ),
        ("await tools.mcp__docs__find({cmd: 'pytest'})", [""], "other", "ok"),
    ],
)
def test_a_script_is_one_call(script, texts, action, result):
    [event] = tools(Codex().call("exec", script).output(DONE, *texts))
    assert (event.tool, event.action, event.result) == ("exec", action, result)


def test_wait_continues_the_script_in_its_cell():
    thread = Codex().call("exec", run("pytest"), "one").output("Script running with cell ID 1\nOutput:\n")
    thread.call("exec", run("mypy"), "two").output("Script running with cell ID 2\nOutput:\n")
    thread.call("wait", {"cell_id": "1"}).output(DONE, printed(exit_code=1))
    assert [(each.id, each.result) for each in tools(thread)] == [
        ("codex:one", "failed"),
        ("codex:two", "unknown"),
    ]


def test_a_polling_script_has_no_digest_and_passes_the_exit_code_on():
    thread = Codex().call("exec", run("pytest")).output(DONE, printed(session_id=7))
    thread.call("exec", "text(await tools.write_stdin({session_id: 7}))").output(DONE, printed(exit_code=1))
    test, poll = tools(thread)
    assert (test.result, poll.action, poll.result, poll.digest) == ("failed", "other", "ok", "")


def test_a_report_gives_the_paths_of_a_computed_patch():
    thread = Codex().call("exec", "await tools.apply_patch(build())")
    thread.event("patch_apply_end", call_id="exec-1", success=True, changes={"/w/app/a.py": {}})
    [event] = tools(thread.output(DONE, ""))
    assert (event.action, event.paths, event.result) == ("edit", ("a.py",), "ok")


def test_paginated_items_inform_calls_without_doubling_them():
    def ran(command, code):
        thread.item(
            "CommandExecution", command=["/bin/bash", "-lc", command], cwd="file:///w/app", exit_code=code
        )

    thread = Codex(history_mode="paginated").item("UserMessage").call("exec", run("rg x", "pytest"))
    ran("pytest", 0)
    ran("rg x", 1)
    thread.output(DONE, "").call("exec", "await tools.exec_command({cmd: pick()})")
    ran("git push --force", 1)
    thread.output(DONE, "").call("exec", "await tools.apply_patch(build())")
    thread.item("FileChange", status="completed", changes={"/w/app/a.py": {}}).output(DONE, "")
    thread.call("exec_command", {"cmd": "pytest"}).running(7)
    thread.item("CommandExecution", id=thread.last_call, exit_code=2).item("AgentMessage").reply()
    assert [(each.mark or each.type, each.action, each.result, each.paths) for each in observe(thread)] == [
        ("user-message", "", "", ()),
        ("tool", "verify", "ok", ()),
        ("attempt", "exec", "", ()),
        ("tool", "exec", "failed", ()),
        ("tool", "edit", "ok", ("a.py",)),
        ("tool", "verify", "failed", ()),
        ("turn-end", "", "", ()),
    ]


def test_a_paginated_item_may_come_after_its_script_has_ended():
    thread = Codex(history_mode="paginated").call("exec", run("pytest")).output(DONE, "")
    thread.item("CommandExecution", command=["bash", "-lc", "pytest"], exit_code=1)
    assert [(each.result, each.at_us) for each in tools(thread)] == [("failed", to_micros(thread.now))]


def test_marks():
    thread = Codex().prompt().line("compacted", message="").event("context_compacted")
    thread.event("error").reply(error={"message": "quota"}).prompt().event("turn_aborted")
    assert marks(thread) == [
        "user-message",
        "compaction",
        "error",
        "turn-end",
        "user-message",
        "interrupt",
        "turn-end",
    ]
    assert len({each.id for each in observe(thread)}) == 7


def test_turns_end_without_task_events():
    thread = Codex().event("user_message").bash("ls").event("user_message").bash("ls")
    assert marks(thread) == ["user-message", "turn-end"] * 2


def test_tokens_count_once_even_when_totals_restart():
    thread = Codex().prompt().usage(10, 10).usage(10, 10).bash("ls").usage(15, 5).usage(3, 3).reply()
    assert [each.tokens for each in observe(thread)] == [0, 10, 8]


@pytest.mark.parametrize("subagent", [True, False])
def test_a_fork_gives_only_its_own_work(subagent):
    parent = Codex().prompt().bash("git commit").usage(10, 10).reply()
    fork = parent.fork(subagent).prompt().usage(10, 10).bash("ls", call_id="own").usage(14, 4).reply()
    found = [(each.mark if each.type == "mark" else each.id, each.tokens) for each in observe(fork)]
    if subagent:
        assert found == [("codex:own", 0), ("", 4)]
    else:
        assert found == [("user-message", 0), ("codex:own", 0), ("turn-end", 4)]
    read_batch = read_lines("codex", fork.lines())
    assert read_batch.parents == ({fork.session: parent.session} if subagent else {})
    assert {each.session for each in read_batch.observations} == {fork.session}


def test_a_fork_without_turn_ids_starts_after_a_pause():
    fork = Codex().bash("ls").fork().wait(seconds=3).bash("pwd", call_id="own")
    assert [each.id for each in tools(fork)] == ["codex:own"]


def test_the_branch_follows_a_resume_and_stays_out_of_other_folders():
    thread = Codex(branch="HEAD").bash("ls")
    thread.line("session_meta", id=thread.session, git={"branch": "fix"}).bash("ls")
    thread.call("exec_command", {"cmd": "ls", "workdir": "/w/other"}).exited()
    assert [(each.project, each.branch) for each in tools(thread)] == [
        ("app", ""),
        ("app", "fix"),
        ("app", ""),
    ]


@pytest.mark.parametrize(
    ("script", "error", "result"),
    [
        (run("pytest"), "Command blocked by PreToolUse hook: no", "denied"),
        (run("ls"), "TypeError: x is not a function", "failed"),
        (run("ls", "git push"), "Command blocked by PreToolUse hook: no", "unknown"),
    ],
)
def test_a_script_whose_only_command_was_refused_never_ran(script, error, result):
    thread = (
        Codex().call("exec", script).output(DONE.replace("completed", "failed"), f"Script error:\n{error}")
    )
    assert tools(thread)[0].result == result
