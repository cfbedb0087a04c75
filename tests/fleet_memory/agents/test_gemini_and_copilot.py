import itertools
import json
from pathlib import Path

import pytest

from fleet_memory.agents.agent import OUR_WORDS
from fleet_memory.agents.formats import Readers
from fleet_memory.agents.table import AGENTS
from fleet_memory.settings import SourceSettings
from policy_service.features.hooks.attempts import Setting, attempt_of
from policy_service.features.hooks.report import read_hook_input
from tests.fleet_memory.agents.reading import marks, observe, read_lines, tools
from tests.fleet_memory.agents.sessions import SESSION, CopilotSession, GeminiSession
from tests.support import write_rule

both = pytest.mark.parametrize("make", [GeminiSession, CopilotSession])
FAILURE = "FAILED test_a.py::test_one - assert 1\n1 failed in 0.1s"


def results(session):
    return [each.result for each in tools(session)]


def hooked(name, given):
    report = read_hook_input(json.dumps(AGENTS[name].hook.shared_input(given)))
    return attempt_of(Readers(SourceSettings()), AGENTS[name], report, Setting(""), 10**15)


def worked(make):
    (session := make()).prompt("Mend the cart.")
    session.edit("/w/app/test_a.py", "assert one()", "pass")
    session.shell("pytest | tail", FAILURE)
    session.shell("ruff check", code=1)
    session.shell("git push --force")
    session.reply()
    return session


def events(inside):
    return [json.loads(line) for line in inside("events", "--json").stdout.splitlines()]


@both
def test_calls_marks_tokens_and_cost(make):
    session = worked(make)
    assert [(each.action, each.result) for each in tools(session)] == [
        *[("edit", "ok"), ("verify", "failed"), ("verify", "failed"), ("exec", "ok")]
    ]
    edit, tests, _, push = tools(session)
    assert (edit.paths, edit.weakened_test, edit.project) == (("test_a.py",), "test_a.py", "app")
    assert tests.failures and "force-push" in push.flags
    assert marks(session) == ["user-message", "turn-end"]
    assert sum(each.tokens for each in observe(session)) == 5 * 15
    assert edit.cost_nanos and not edit.unpriced


@both
def test_being_sent_back_is_no_prompt(make):
    session = worked(make)
    session.prompt(f"{OUR_WORDS}r found this turn unfinished.")
    session.reply()
    assert marks(session) == ["user-message", "turn-end", "turn-end"]


@both
def test_a_hooked_call_has_the_id_and_digest_of_its_stored_copy(make):
    (session := make()).shell("git push --force")
    stored, seen = observe(session)[0], hooked(session.adapter, session.hook_input("git push --force"))
    assert (seen.id, seen.digest, seen.session) == (stored.id, stored.digest, SESSION)


@pytest.mark.slow
@both
def test_a_bare_ingest_finds_each_call_and_no_other_file_and_explains_it(make, home, inside):
    session = worked(make)
    session.shell("git push --force")
    path = session.write(home.parent)
    decoy = path.parents[make is GeminiSession] / "files/copy.jsonl"
    decoy.parent.mkdir()
    decoy.write_text('{"type": "tool", "at": "2026-03-01T00:00:00Z", "run": "r", "harness": "h"}\n')
    assert "passed over" not in inside("ingest").stdout
    assert [each["type"] for each in events(inside)].count("tool") == 5
    write_rule(home / "rules", 'event.action == "edit"')
    [fire] = json.loads(inside("rules", "backtest", "r", "--since", "all", "--json").stdout)["rules"][0][
        "fires"
    ]
    lines = json.loads(inside("rules", "explain", fire["id"], "--context", "--json").stdout)["context"][
        "lines"
    ]
    calls = [each["text"] for each in lines if each["speaker"] == "call"]
    assert lines[0]["text"] == "Mend the cart." and any(each["is_event"] for each in lines)
    assert calls and all(one != other for one, other in itertools.pairwise(calls))


def test_gemini_takes_nothing_twice_or_back_and_names_what_it_does_not_know():
    session = worked(GeminiSession)
    before, again = observe(session), session.records[1:]
    session.records += [{"$set": {"messages": again}}, *again, {"$patch": {}}, {"$rewindTo": again[2]["id"]}]
    assert [each.id for each in observe(session)] == [each.id for each in before]
    session.add("dream", "")
    session.start("glob", {}, status="paused")
    assert read_lines("gemini-cli", session.lines()).skipped == {"dream": 1, "a call's status paused": 1}
    assert results(session)[-1] == "unknown"


@pytest.mark.slow
def test_geminis_older_document_gives_the_same_events_as_the_lines_that_it_becomes(home, inside):
    session = worked(GeminiSession)
    path = session.write(home.parent)
    path.unlink()
    path.with_suffix(".json").write_text(session.document())
    inside("ingest")
    of_document = events(inside)
    assert [each["result"] for each in of_document if each["type"] == "tool"] == results(session)
    assert {each["harness"] for each in of_document} == {"gemini-cli/app"}
    session.write(home.parent)
    inside("ingest")
    assert events(inside) == of_document


ADVISED = (
    "<untrusted_context>\nOutput: {}\nProcess Group PGID: 7\n</untrusted_context>\n\n"
    "<hook_context>Mind r.</hook_context>"
)


@pytest.mark.parametrize(
    ("status", "text", "result", "refused"),
    [
        ("success", "Command: x\nOutput: a\nError: (none)\nExit Code: 2\nSignal: (none)", "failed", False),
        ("success", "Output: Exit Code: 1\nmore\nProcess Group PGID: 7", "ok", False),
        ("success", "Output: a\nSignal: 9\nProcess Group PGID: 7", "unknown", False),
        ("success", ADVISED.format("(empty)"), "ok", False),
        ("success", ADVISED.format("a\n\n<hook_context>\nExit Code: 1"), "failed", False),
        ("success", "Command moved to background (PID: 7).", "unknown", False),
        ("error", "Tool execution blocked: no", "denied", False),
        ("cancelled", "[Operation Cancelled] Reason: User denied execution.", "denied", True),
        ("cancelled", "[Operation Cancelled] Reason: Operation cancelled", "unknown", False),
    ],
)
def test_geminis_results(status, text, result, refused):
    (session := GeminiSession()).start("run_shell_command", {"command": "./build"})
    session.end(text, status)
    assert (results(session), "refusal" in marks(session)) == ([result], refused)


def test_a_gemini_subagent_works_for_its_parent():
    (session := GeminiSession(session="helper", kind="subagent")).prompt()
    session.shell("ls")
    seen = read_lines("gemini-cli", session.lines(), Path(f"/g/chats/{SESSION}/helper.jsonl")).observations
    assert [(each.type, each.session) for each in seen] == [("attempt", SESSION), ("tool", SESSION)]


def test_an_mcp_tool_has_its_shared_name_in_the_file_and_in_the_hook(home):
    (gemini := GeminiSession()).start("mcp_a_b_go", {}, displayName="go (a_b MCP Server)")
    given = {
        "tool_name": "mcp_a_b_go",
        "tool_input": {},
        "mcp_context": {"server_name": "a_b", "tool_name": "go"},
    }
    seen = hooked("gemini-cli", gemini.hook_input("") | given)
    assert (seen.tool, seen.id) == ("mcp__a_b__go", observe(gemini, starts=True)[0].id)

    (copilot := CopilotSession()).start("a-b-go-on", {}, mcpServerName="a-b", mcpToolName="go-on")
    (home.parent / ".copilot").mkdir()
    (home.parent / ".copilot/mcp-config.json").write_text('{"mcpServers": {"a": {}, "a-b": {}}}')
    seen = hooked("copilot-cli", copilot.hook_input("") | {"toolName": "a-b-go-on", "toolArgs": "{}"})
    assert (seen.tool, seen.id) == ("mcp__a-b__go-on", observe(copilot, starts=True)[0].id)


def test_copilots_unknown_version_or_type_is_counted_and_named():
    (session := CopilotSession(version=2)).shell("ls")
    read = read_lines("copilot-cli", session.lines())
    assert (read.observations, read.skipped) == ([], {"version 2": len(session.records)})
    (session := CopilotSession()).add("session.dream")
    assert read_lines("copilot-cli", session.lines()).skipped == {"session.dream": 1}


def test_a_copilot_command_that_outlasts_its_call_gets_the_later_result():
    (session := CopilotSession()).start("bash", {"command": "pytest | tail"})
    session.end("<command with shellId: 4 is still running after 30 seconds.>")
    session.add("system.notification", kind={"type": "shell_completed", "shellId": "4", "exitCode": 0})
    session.start("read_bash", {"shellId": "4"})
    session.end(f"{FAILURE}\n<shellId: 4 completed with exit code 0>")
    assert [each.result for each in tools(session) if each.tool == "bash"] == ["unknown", "failed"]


def test_copilots_subagent_refusal_and_interrupt():
    (session := CopilotSession()).prompt()
    session.start("task", {"prompt": "Look."})
    session.agent = {"agentId": "helper"}
    session.prompt("Look.")
    session.shell("ls")
    session.reply()
    session.agent = {}
    session.end()
    call = session.start("bash", {"command": "rm a"})
    session.add("permission.completed", toolCallId=call, result={"kind": "denied-interactively-by-user"})
    session.end("No.", "rejected")
    session.add("abort", reason="user_initiated")
    assert marks(session) == ["user-message", "subagent", "refusal", "interrupt", "turn-end"]
    assert results(session) == ["ok", "ok", "denied"]
    given = session.hook_input("ls") | {"sessionId": "helper", "agentId": "helper", "parentAgentId": SESSION}
    assert hooked("copilot-cli", given).id == f"attempt:{tools(session)[0].id}"


@pytest.mark.parametrize(
    ("make", "tool", "arguments", "programs"),
    [
        (GeminiSession, "invoke_agent", {"prompt": "Look."}, ("agent:subagent",)),
        (CopilotSession, "task", {"prompt": "Look."}, ("agent:subagent",)),
        (GeminiSession, "activate_skill", {"name": "review"}, ("skill:review",)),
        (CopilotSession, "skill", {"skill": "review"}, ("skill:review",)),
    ],
)
def test_a_rule_knows_a_subagent_or_skill_without_the_tools_name(make, tool, arguments, programs):
    (session := make()).start(tool, arguments)
    assert [each.programs for each in tools(session)] == [programs]


@pytest.mark.parametrize(
    ("make", "tool", "arguments"),
    [
        (GeminiSession, "read_file", {"absolute_path": "/w/app/.env"}),
        (GeminiSession, "read_many_files", {"include": ["a.py", ".env"]}),
        (GeminiSession, "grep_search", {"pattern": "KEY", "include_pattern": ".env"}),
        (CopilotSession, "view", {"path": "/w/app/.env"}),
        (CopilotSession, "grep", {"pattern": "KEY", "paths": ["a.py", ".env"]}),
        (CopilotSession, "apply_patch", "*** Begin Patch\n*** Add File: .env\n+A=1\n*** End Patch"),
    ],
)
def test_each_way_to_a_secret_is_flagged(make, tool, arguments):
    (session := make()).start(tool, arguments)
    assert "secret-path" in tools(session)[0].flags
