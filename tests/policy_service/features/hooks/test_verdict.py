"""Calls that are answered before they are stored: while the writer is busy, or a transcript is long."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from random import Random
from threading import Event, Semaphore

import pytest

from aggregates.admission import admitting
from fleet_memory.ingest.transcripts import latest
from harness_policy.times import SECOND
from policy_service.api.agents import HookRequest
from policy_service.api.events import IngestRequest, SendRequest
from policy_service.features.allow import AllowRequest
from policy_service.features.fires import allow_command
from policy_service.features.hooks import verdict
from policy_service.runtime import hook_queue as queueing
from policy_service.runtime.hook_queue import hook_queue
from policy_service.runtime.writer import Writer
from tests.policy_service.features.hooks.calls import AGENTS, configure, tool_call
from tests.policy_service.features.hooks.sessions import Session, actions, assert_verifies
from tests.policy_service.runtime.running import running
from tests.support import START, event, write_rule

pytestmark = pytest.mark.usefixtures("no_starters")

RULES = {
    "deny": ('invokes("terraform apply")', "deny"),
    "ask": ('invokes("gh pr merge")', "ask"),
    "advise": ('invokes("npm install")', "advise"),
    "third": (
        'invokes("spawn") && count({"kind": "call", "program": "spawn"}, duration("1h")) > 2',
        "deny",
    ),
    "idle": (
        'invokes("deploy") && !exists({"run": event.run, "type": "tool", "program": "ls"}, duration("1h"))',
        "deny",
    ),
    "unlisted": ('invokes("ls")', "deny"),
    "stop": ('invokes("halt")', "stop"),
}
COMMANDS = ("terraform apply", "gh pr merge", "npm install", "spawn", "spawn", "spawn", "deploy", "ls", "pwd")


def write_rules(home):
    for name, (when, level) in RULES.items():
        write_rule(home / "rules", when, name, on="call", level=level, target="run", cooldown="10m")
    configure(home, *(RULES.keys() - {"unlisted"}))


@pytest.fixture(autouse=True)
def impatient(home, monkeypatch):
    write_rules(home)
    for name in ("WRITE_SECONDS", "_HOLD_SECONDS"):
        monkeypatch.setattr(verdict, name, 0)
    monkeypatch.setattr(queueing, "_FLUSH_SECONDS", 60)


@contextmanager
def busy(live):
    """The writer is taken during the block, and all is stored after it."""
    with hook_queue(live.service).working(), live.service.writing() as db, admitting(db):
        yield


def ask(live, given, agent="codex"):
    return live.api.agents.answer_hook(HookRequest(agent=agent, input=json.dumps(given)))


@pytest.mark.slow
@pytest.mark.parametrize("agent", AGENTS)
def test_a_busy_writer_changes_no_answer_and_no_fire(home, tmp_path, agent):
    commands = ["deploy", *Random(agent).sample(COMMANDS * 2, 4), *COMMANDS[:-1], "halt", "pwd"]

    def story(folder, meanwhile):
        with running(folder) as live:
            session = Session(live, agent, folder)
            session.prompt()
            with meanwhile(live):
                answers = [session.run(command) for command in commands]
            assert_verifies(live)
            said = [(each.rule, each.level, bool(each.briefing)) for each in answers]
            assert answers[-1].for_user.endswith(f"harness rules clear {session.id} --rule stop")
            assert live.rows("SELECT count(*) FROM journal WHERE id ^@ 'attempt:'") == [(len(commands),)]
            return said, live.rows("SELECT rule, action FROM fires ORDER BY seq, rule")

    write_rules(other := tmp_path / "other")
    said, fires = story(home, busy)
    assert (said, fires) == story(other, contextmanager(lambda _: iter([None])))
    assert {rule for rule, _ in fires} >= RULES.keys()
    assert ("unlisted", "notify") in fires and "unlisted" not in {rule for rule, *_ in said}


@pytest.mark.slow
@pytest.mark.parametrize("is_busy", [False, True])
def test_of_many_calls_at_once_only_the_first_two_run(home, is_busy):
    calls = [tool_call("codex", "spawn", call=f"c{number}") for number in range(8)]
    with running(home) as live:
        with busy(live) if is_busy else hook_queue(live.service).working(), ThreadPoolExecutor(8) as threads:
            answers = list(threads.map(lambda given: ask(live, given), calls))
        refused = {
            f"attempt:codex:{call['tool_use_id']}"
            for call, each in zip(calls, answers, strict=True)
            if each.rule
        }
        assert len(refused) == 6
        assert {
            event for (event,) in live.rows("SELECT event_id FROM fires WHERE action = 'deny'")
        } == refused
        assert_verifies(live)


@pytest.mark.slow
@pytest.mark.parametrize("cause", ["crowd", "no slot"])
def test_a_refusal_that_needs_no_window_waits_for_none(home, monkeypatch, cause):
    monkeypatch.setattr(verdict.Verdict, "_with_windows", None)
    if cause == "crowd":
        monkeypatch.setattr(verdict, "_CROWD", 1)
    else:
        monkeypatch.setattr(verdict, "_aside", Semaphore(0))
        monkeypatch.setattr(verdict, "_SLOT_SECONDS", 0)
    with running(home) as live:
        with busy(live):
            assert ask(live, tool_call("codex", "deploy && terraform apply")).rule == "deny"
        assert (actions(live, "deny"), actions(live, "idle")) == (["deny"], ["notify"])
        assert_verifies(live)


@pytest.mark.slow
def test_an_allowance_passes_one_call_beside_a_busy_writer(home, tmp_path):
    with running(home) as live:
        session = Session(live, "claude-code", tmp_path)
        session.prompt()
        session.run("terraform apply")
        live.api.live.allow(AllowRequest(fire_id=live.rows("SELECT id FROM fires")[0][0]))
        with busy(live):
            assert [session.run("terraform apply").rule for _ in range(2)] == ["", "deny"]
        assert actions(live, "deny") == ["deny", "allowed", "deny"]
        assert_verifies(live)


@pytest.mark.slow
@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize("killed", ["before the write", "before the commit", "after the commit"])
def test_answers_that_a_killed_service_gave_are_logged_once(home, tmp_path, monkeypatch, agent, killed):
    """A copy of the state folder is what a kill at that moment would leave."""
    left = tmp_path / "left"

    def kill(*_):
        if not left.exists():
            shutil.copytree(home, left)

    with running(home) as live:
        session = Session(live, agent, tmp_path)
        session.prompt()
        session.run("terraform apply")
        live.api.live.allow(AllowRequest(fire_id=live.rows("SELECT id FROM fires")[0][0]))
        if killed == "before the commit":
            monkeypatch.setattr(queueing.TranscriptBatch, "end", kill)
        if killed == "after the commit":
            live.service.writer.listeners.append(kill)
        with busy(live):
            said = [session.run(each).rule for each in ("terraform apply", "terraform apply", "pwd", "halt")]
            session.flush()
            if killed == "before the write":
                kill()
    monkeypatch.undo()
    assert said == ["", "deny", "", "stop"]
    assert not [*home.glob("unlogged-*")]
    (left / "unlogged-0-torn.json").write_text("{")
    with running(left, live.clock) as session.live:
        hook_queue(session.live.service).recover()
        session.read()
        assert actions(session.live, "deny") == ["deny", "allowed", "deny"]
        assert session.live.rows("SELECT count(*) FROM journal WHERE id ^@ 'attempt:'") == [(5,)]
        assert session.run("pwd").rule == "stop"
        assert_verifies(session.live)
    assert not [*left.glob("unlogged-*")]


@pytest.mark.slow
@pytest.mark.parametrize("write_seconds", [0, 180])
def test_a_plain_denial_waits_for_no_write_and_names_its_own_fire(home, monkeypatch, write_seconds):
    monkeypatch.setattr(verdict, "WRITE_SECONDS", write_seconds)
    monkeypatch.setattr(queueing, "_LINGER_SECONDS", 60)
    with running(home) as live, (queue := hook_queue(live.service)).working():
        answers = [ask(live, tool_call("codex", "terraform apply a", call="same"))]
        assert len(queue.unstored()) == len([*home.glob("unlogged-*")]) == 1
        for folder in "bc":  # The first meets its namesake in the queue, and the second in the store.
            live.clock.now += SECOND
            answers.append(ask(live, tool_call("codex", f"terraform apply {folder}", call="same")))
            queue.flush()
        fires = live.rows("SELECT id FROM fires WHERE action = 'deny' ORDER BY seq")
        assert len(set(fires)) == 3
        advised = [each.for_user.rpartition("again: ")[2] for each in answers]
        assert advised == [allow_command(fire) for (fire,) in fires]
        assert_verifies(live)


def test_the_rows_that_rules_are_handed_are_those_of_the_journal(home, tmp_path, monkeypatch):
    pairs, evaluate = [], Writer.evaluate

    def compare(writer, db, after_seq, rows=()):
        found = db.execute(f"FROM journal WHERE seq > {after_seq} ORDER BY seq")
        names = [name for name, *_ in found.description]
        stored = [dict(zip(names, each, strict=True)) for each in found.fetchall()]
        pairs.extend(zip(rows, stored, strict=True) if rows else ())
        evaluate(writer, db, after_seq, rows)

    monkeypatch.setattr(Writer, "evaluate", compare)
    with running(home) as live:
        session = Session(live, "claude-code", tmp_path)
        session.prompt()
        session.run("git commit -m x")
        session.run("ls")
        sent = event((live.clock.now - START) / SECOND, "tool", path="a.py", action="edit")
        live.api.events.send(SendRequest(lines=json.dumps(sent)))
    assert {stored["origin"] for _, stored in pairs} >= {"native", "transcript"}
    assert all(handed == stored for handed, stored in pairs)


@pytest.mark.slow
def test_a_long_transcript_keeps_only_windowed_rules_waiting(home, tmp_path, monkeypatch, caplog):
    go_on, catch_up = Event(), queueing.catch_up
    monkeypatch.setattr(queueing, "catch_up", lambda *given: go_on.wait(60) and catch_up(*given))
    monkeypatch.setattr(latest, "SHORT_BYTES", 10)
    monkeypatch.setattr(verdict, "WINDOW_SECONDS", 0)
    with running(home) as live, (queue := hook_queue(live.service)).working():
        session = Session(live, "claude-code", tmp_path)
        assert [session.run(each).rule for each in ("terraform apply", "deploy")] == ["deny", ""]
        assert [each.rules for each in caplog.records if each.msg == "windowed rules skipped"] == [["idle"]]
        queue.flush()
        waiting = queue.unstored()
        go_on.set()
        assert all(each.settled.wait(60) for each in waiting)
        assert (actions(live, "deny"), actions(live, "idle")) == (["deny"], ["notify"])
        assert live.rows("SELECT count(*) FROM journal WHERE id ^@ 'attempt:'") == [(2,)]
        assert_verifies(live)


def test_a_call_that_was_let_through_is_journalled_before_a_reload(home):
    with running(home) as live, hook_queue(live.service).working():
        assert ask(live, tool_call("codex", "pwd")).rule == ""
        write_rule(home / "rules", "true", "later", on="call")
        live.service.reload()
        assert live.rows("SELECT max(seq) < (SELECT max(seq) FROM rulesets) FROM journal") == [(True,)]


def test_a_hook_that_is_installed_twice_reports_one_call(home):
    given = tool_call("codex", "npm install")
    with running(home) as live:
        with hook_queue(live.service).working(), ThreadPoolExecutor(2) as threads:
            first, second = threads.map(lambda _: ask(live, given), range(2))
        assert first.briefing and first == second
        assert live.rows("SELECT count(*) FROM journal WHERE id ^@ 'attempt:'") == [(1,)]
        live.clock.now += 5 * SECOND
        ask(live, given)
        assert live.rows("SELECT count(*) FROM journal WHERE id ^@ 'attempt:'") == [(2,)]


def test_the_main_agent_is_judged_with_the_last_result_of_its_subagent(home, tmp_path):
    with running(home) as live:
        session = Session(live, "claude-code", tmp_path)
        session.prompt()
        assert session.run("deploy").rule == "idle"
        own = type(session.lines)(session.id, start=session.lines.now, agent="a1").bash("ls")
        own.write(tmp_path / session.id / "subagents/agent-a1.jsonl")
        live.clock.now += 10 * SECOND
        assert session.run("deploy").rule == ""


@pytest.mark.slow
@pytest.mark.parametrize("written", ["before", "followed", "late"])
def test_a_script_counts_as_its_commands_and_not_once_more(home, tmp_path, written):
    with running(home) as live:
        session = Session(live, "codex", tmp_path, written)
        session.prompt()
        session.run("pwd")
        script = 'await tools.exec_command({cmd: "terraform apply"}); await tools.exec_command({cmd: "ls"})'
        session.lines.line("response_item", type="custom_tool_call", call_id="s", name="exec", input=script)
        for number, command in enumerate(("terraform apply", "ls")):
            session.hook(
                "PreToolUse", tool_name="Bash", tool_use_id=f"exec-{number}", tool_input={"command": command}
            )
        session.lines.wait(seconds=5)
        session.lines.line(
            "response_item", type="custom_tool_call_output", call_id="s", output="Script completed"
        )
        session.read()
        live.api.events.ingest(IngestRequest(paths=[str(session.lines.write(tmp_path / "copy.jsonl"))]))
        assert live.rows("SELECT count(*) FROM journal WHERE tool = 'exec' AND type = 'tool'") == [(1,)]
        assert live.rows("SELECT count(*) FROM journal WHERE id ^@ 'attempt:'") == [(3,)]
        assert actions(live, "deny") == ["deny"]


@pytest.mark.slow
def test_a_first_call_that_the_follower_saw_first_is_one_refusal(home, tmp_path, monkeypatch):
    monkeypatch.setattr(queueing, "admit_attempt", None)  # No search of all history is needed.
    with running(home) as live:
        session = Session(live, "claude-code", tmp_path, "followed")
        session.prompt()
        session.read()
        assert [session.run("terraform apply").rule for _ in range(2)] == ["deny", "deny"]
        assert actions(live, "deny") == ["deny", "deny"]
        assert_verifies(live)
