"""Importing calls that share an id, and copies of calls."""

from datetime import timedelta
from itertools import permutations

import pytest

from fleet_memory.ingest.run import IngestOptions, ingest
from fleet_memory.settings import SourceSettings
from harness_policy.store.database import scratch_store
from harness_policy.times import DAY, to_micros
from tests.fleet_memory.agents.builders import START, ClaudeCode, Codex
from tests.fleet_memory.agents.reading import observe, tools
from tests.fleet_memory.derive.histories import admit, seen

LATER = START + timedelta(minutes=1)
both_agents = pytest.mark.parametrize("builder", [ClaudeCode, Codex])


def take(db, *paths):
    options = IngestOptions(SourceSettings(), to_micros(START) + DAY, 45 * DAY, lambda *_: None)
    return ingest(db, [str(path) for path in paths], options)


def calls(db, fields="session, result"):
    return db.execute(f"SELECT {fields} FROM journal WHERE type = 'tool' ORDER BY at_us").fetchall()


def copy_of(original, session):
    """With no line of its own, so that both start at the same time."""
    copy = ClaudeCode(session, start=original.now)
    copy.records = [record | {"sessionId": session} for record in original.records]
    return copy


@pytest.mark.slow
@both_agents
def test_calls_with_one_id_are_all_kept_and_their_copies_are_not(tmp_path, builder):
    first = builder("s1").bash("pytest", code=1, call_id="c").bash("pytest", call_id="c")
    second = builder("s2", start=LATER).bash("pytest", code=1, call_id="c")
    paths = [each.write(tmp_path / f"{n}.jsonl") for n, each in enumerate([first, second, first])]
    for batches in ([paths], [[path] for path in reversed(paths)]):
        with scratch_store() as db:
            given = set()
            for batch in batches:
                take(db, *batch)
                assert given <= (given := set(calls(db, "id, at_us")))
            assert calls(db) == [("s1", "failed"), ("s1", "ok"), ("s2", "failed")]
            assert len(dict(given)) == 3 and f"{builder.adapter}:c" in dict(given)


@both_agents
def test_an_id_is_used_again_before_its_first_call_is_answered(builder):
    session = builder().call("Bash", {"command": "git commit"}, "c").bash("pytest", code=1, call_id="c")
    assert [(each.action, each.result) for each in tools(session)] == [
        ("exec", "unknown"),
        ("verify", "failed"),
    ]


@pytest.mark.slow
@both_agents
def test_an_id_from_format_1_stays_with_its_call(db, tmp_path, builder):
    earlier = builder("a").bash("git push", call_id="c").write(tmp_path / "a.jsonl")
    held = builder("b", start=LATER).bash("git push", call_id="c")
    take(db, held.write(tmp_path / "b.jsonl"))
    db.execute("UPDATE observations SET instance = '', edition = 0; DELETE FROM transcript_cursors")
    take(db, earlier)
    take(db, tmp_path / "b.jsonl")
    rows = db.execute("SELECT session, contains(id, '~') FROM journal WHERE tool <> '' ORDER BY ALL")
    assert rows.fetchall() == [("a", True)] * 2 + [("b", False)] * 2


@pytest.mark.slow
def test_a_copy_with_a_lower_session_id_does_not_take_the_failing_check(tmp_path):
    original = ClaudeCode("z").prompt().bash("pytest", code=1)
    path = original.write(tmp_path / "z.jsonl")
    with scratch_store() as db:
        take(db, path)
        copy = copy_of(original, "a").prompt().write(tmp_path / "a.jsonl")
        take(db, copy)
        assert calls(db) == [("z", "failed")]
    for batches in ([[tmp_path]], [[copy], [path]]):
        with scratch_store() as db:
            for batch in batches:
                take(db, *batch)
            assert calls(db) == [("z", "failed")]


def test_files_of_one_age_leave_a_call_where_it_is_or_with_the_session_that_goes_on(db):
    for n, order in enumerate(permutations("az")):
        for session in order:
            admit(db, [seen(0, session, id=str(n))])
    admit(db, [seen(0, "a", id="2"), seen(0, "z", id="2"), seen(1, "z"), seen(2, "a")])
    kept = db.execute("SELECT session FROM observations WHERE id IN ('0', '1', '2') ORDER BY id").fetchall()
    assert kept == [("a",), ("z",), ("z",)]


def test_a_codex_fork_that_does_not_name_its_parent_gives_only_its_own_work():
    fork = Codex().prompt().bash("ls").fork(subagent=False).prompt().bash("pwd", call_id="own")
    del fork.records[0]["payload"]["forked_from_id"]
    assert [each.id for each in tools(fork)] == ["codex:own"]


def typing(started, chars):
    thread = Codex().call("exec_command", {"cmd": started, "tty": True}).running(7)
    return thread.call("write_stdin", {"session_id": 7, "chars": chars}, "typed")


def test_text_typed_into_a_shell_is_classified():
    attempt, typed, shell = observe(typing("bash", "git push --force\r").exited(3))[:3]
    assert (attempt.id, typed.tool, typed.result) == ("attempt:codex:typed", "write_stdin", "unknown")
    assert "force-push" in attempt.flags and shell.result == "failed"
    check = tools(typing("bash", "pytest\n").running(7, "=== 2 failed, 1 passed in 0.4s ==="))[0]
    assert (check.action, check.result) == ("verify", "failed")
    script = 'await tools.write_stdin({session_id: 7, chars: "git push --force\\n"})'
    assert "force-push" in tools(Codex().call("exec", script).output("Script completed"))[0].flags


@pytest.mark.parametrize(("started", "chars"), [("bash", "hunter\n"), ("gpg -d f", "correct horse\n")])
def test_nothing_is_kept_of_an_answer_to_a_prompt(started, chars):
    typed = tools(typing(started, chars).running(7))[0]
    assert (typed.tool, typed.programs, typed.paths, typed.digest) == ("write_stdin", (), (), "")


@pytest.mark.parametrize("chars", ["", "\n", "\x03", "\x1b[A"])
def test_a_key_alone_is_a_poll(chars):
    assert [each.tool for each in tools(typing("bash", chars).exited(0))] == ["exec_command"]
