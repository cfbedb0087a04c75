"""The marks that say what the person did, and the denials that are not theirs."""

import pytest

from aggregates.journal import Span
from harness_policy.times import to_micros
from policy_engine.levels import Level
from policy_service.features.hooks.answers import Objection, answer_to_call
from tests.backtest.test_run import backtest
from tests.fleet_memory.agents.builders import ClaudeCode, Codex
from tests.fleet_memory.agents.reading import marks, observe, tools
from tests.fleet_memory.ingest.test_namesakes import take

REFUSED = "The user doesn't want to proceed with this tool use. The tool use was rejected."
INTERRUPTED = "[Request interrupted by user for tool use]"
OUR_REASON = answer_to_call([Objection("no-push", Level.ASK, "Open a pull request.", "f1")]).for_model


def refusals(transcript):
    return [each.id for each in observe(transcript) if each.mark == "refusal"]


def journal_marks(db, transcript, tmp_path):
    take(db, transcript.write(tmp_path / "t.jsonl"))
    query = "SELECT mark FROM journal WHERE type = 'mark' ORDER BY time_us, seq"
    return [mark for (mark,) in db.execute(query).fetchall()]


@pytest.mark.parametrize(
    ("text", "keys", "refused"),
    [
        (REFUSED, {}, True),
        ("Permission for this tool use was denied. The tool use was rejected.", {}, True),
        ("The user doesn't want to take this action right now.", {}, False),
        ("<tool_use_error>Sibling tool call errored</tool_use_error>", {}, False),
        ("Permission to use Bash with command git push has been denied.", {}, False),
        (f"PreToolUse:Bash hook error: {OUR_REASON}", {}, False),
        (OUR_REASON, {}, False),
        ("Another hook's bare reason", {"toolDenialKind": "permission-rule"}, False),
    ],
)
def test_denials_in_claude_code(text, keys, refused):
    session = ClaudeCode().prompt().call("Bash", {"command": "git push"}, "c").result(text, True, **keys)
    assert tools(session)[0].result == "denied"
    assert refusals(session) == ["claude-code:refusal:c"] * refused


@pytest.mark.parametrize(
    ("text", "refused"),
    [
        ("exec command rejected by user", True),
        ('exec_command failed for `git push`: CreateProcess { message: "Rejected(rejected by user)" }', True),
        ("patch rejected: writing outside of the project; rejected by user approval settings", False),
        ("aborted by user after 2.0s", False),
        (f"Command blocked by PreToolUse hook: {OUR_REASON}. Command: echo rejected by user", False),
    ],
)
def test_denials_in_codex(text, refused):
    thread = Codex().prompt().call("exec_command", {"cmd": "git push"}, "c").output(text)
    assert tools(thread)[0].result == "denied"
    assert refusals(thread) == ["codex:refusal:c"] * refused


@pytest.mark.parametrize(("blocked", "result"), [("git push", "denied"), ("ls", "unknown")])
def test_a_script_that_a_hook_cut_short_has_not_failed(blocked, result):
    script = 'await tools.exec_command({cmd: "git push"}); await tools.exec_command({cmd: "ls"});'
    error = f"Script error:\nCommand blocked by PreToolUse hook: no. Command: {blocked}"
    thread = Codex().prompt().call("exec", script).output("Script failed\nOutput:\n", error)
    assert tools(thread)[0].result == result


@pytest.mark.parametrize(("reason", "refused"), [("", "a"), (" To tell you how, the user said: no", "ab")])
def test_a_bare_refusal_only_cancels_the_calls_beside_it(reason, refused):
    session = ClaudeCode().prompt()
    for call in "ab":
        session.call("Bash", {"command": f"rm {call}"}, call, message="m")
    for call in "ab":
        session.result(REFUSED + reason, True, call)
    assert refusals(session) == [f"claude-code:refusal:{call}" for call in refused]


@pytest.mark.slow
def test_a_refusal_has_the_suffix_of_its_call(db, tmp_path):
    session = ClaudeCode().prompt().bash("ls", call_id="c")
    for command in ("rm a", "rm b"):
        session.call("Bash", {"command": command}, "c").result(REFUSED, True)
        take(db, session.write(tmp_path / "s1.jsonl"))
    take(db, session.write(tmp_path / "copy.jsonl"))
    denied, marked = (
        [each for (each,) in db.execute(f"SELECT id FROM journal WHERE {which} ORDER BY at_us").fetchall()]
        for which in ("result = 'denied'", "mark = 'refusal'")
    )
    assert [each.count("~") for each in denied] == [1, 1]
    assert marked == [each.replace(":", ":refusal:") for each in denied]


@pytest.mark.slow
@pytest.mark.parametrize(
    "transcript",
    [
        ClaudeCode().prompt().bash("ls").prompt("[Request interrupted by user]"),
        ClaudeCode().prompt().bash("sleep 9", INTERRUPTED, 137).prompt(INTERRUPTED),
        ClaudeCode().prompt().bash("sleep 9", INTERRUPTED, 137),
        Codex().prompt().bash("ls").event("turn_aborted", reason="interrupted"),
    ],
)
def test_an_interrupt_comes_once_and_before_its_turns_end(db, tmp_path, transcript):
    assert journal_marks(db, transcript, tmp_path) == ["user-message", "interrupt", "turn-end"]


def test_what_ends_a_turn_without_the_person_is_no_interrupt():
    assert "interrupt" not in marks(Codex().prompt().event("turn_aborted", reason="replaced"))
    assert marks(ClaudeCode(agent="a1").prompt().bash("ls").prompt(INTERRUPTED)) == []


def test_commands_and_answers_show_that_the_person_is_there():
    session = ClaudeCode().prompt().reply().prompt("<command-name>/model</command-name>")
    session.line("system", subtype="local_command", content="<command-name>/cost</command-name>")
    session.prompt("<bash-input>ls</bash-input>").prompt("<bash-stdout>a</bash-stdout>")
    session.call("AskUserQuestion", {}).result("User has answered your questions")
    assert marks(session) == ["user-message", "turn-end", *["user-message"] * 4, "turn-end"]
    thread = Codex().prompt().call("request_user_input", {}).output('{"answers":{"q":{"answers":["a"]}}}')
    thread.call("request_user_input", {}).output('{"answers":{}}')
    assert marks(thread) == ["user-message", "user-message", "turn-end"]


def test_a_command_opens_a_run_only_if_the_agent_works_on_it():
    clear = "<command-name>/clear</command-name>"
    assert marks(ClaudeCode().prompt(clear)) == []
    assert observe(ClaudeCode().prompt(clear).prompt().reply())[0].id == "claude-code:user-message:line_s1_1"
    review = ClaudeCode().prompt("<command-message>review</command-message>").reply()
    assert marks(review) == ["user-message", "turn-end"]


@pytest.mark.parametrize("meta", [True, False])
def test_a_turn_that_a_stop_hook_sends_back_ends_twice(meta):
    session = ClaudeCode().prompt().reply(stop=None).prompt("Stop hook feedback:\nTest it", isMeta=meta)
    assert marks(session.bash("pytest").reply()) == ["user-message", "turn-end", "turn-end"]


def test_so_does_one_in_codex():
    feedback = [{"type": "input_text", "text": '<hook_prompt hook_run_id="stop:0">Test it</hook_prompt>'}]
    thread = Codex().prompt().edit("a.py")
    thread.line("response_item", type="message", role="user", content=feedback).bash("pytest").reply()
    assert marks(thread) == ["user-message", "turn-end", "turn-end"]
    assert len({each.id for each in observe(thread) if each.mark == "turn-end"}) == 2


@pytest.mark.slow
def test_a_rule_on_turn_ends_can_skip_an_interrupted_turn(db, tmp_path):
    session = ClaudeCode().prompt().edit("a.py").prompt(INTERRUPTED).prompt().reply(message="whole")
    take(db, session.write(tmp_path / "s1.jsonl"))
    when = """count_since({"run": event.run, "mark": "interrupt"},
        {"run": event.run, "mark": "user-message"}, duration("1d")) == 0"""
    fires = backtest(db, " ".join(when.split()), Span(0, to_micros(session.now)), on="turn_end").fires
    assert [fire.event_id for fire in fires] == ["claude-code:turn-end:whole"]
