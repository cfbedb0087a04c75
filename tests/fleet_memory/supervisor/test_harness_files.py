import pytest

from aggregates.admission import admitting
from aggregates.times import DAY, SECOND, to_datetime
from fleet_memory.ingest.run import IngestOptions, ingest
from fleet_memory.settings import SourceSettings
from fleet_memory.supervisor.cause import cause_digest
from fleet_memory.supervisor.names import known_to_ledger
from fleet_memory.supervisor.ties import tie_session
from tests.fleet_memory.ingest.material import write
from tests.fleet_memory.supervisor.lines import at, ledger, telemetry
from tests.fleet_memory.transcripts.builders import ClaudeCode
from tests.support import START, event, write_events


def take(db, *paths):
    options = IngestOptions(SourceSettings(), START + DAY, 45 * DAY, lambda *_: None)
    return ingest(db, [str(path) for path in paths], options)


def rows(db, fields, where="kind = 'run_event'"):
    return db.execute(f"SELECT {fields} FROM journal WHERE {where} ORDER BY at_us, seq").fetchall()


def session(name="s1"):
    return ClaudeCode(name, start=to_datetime(START + 10 * SECOND))


def test_a_run_is_folded_across_day_files_and_keeps_its_cause_once_the_log_is_gone(db, tmp_path):
    log = write(tmp_path / "7.log", b"starting\n\x1b[31mport 8080 is taken\x1b[0m\n\n")
    usage = {"input": 5, "output": 20, "cache_read": 9000, "cache_write": 100}
    write(
        tmp_path / "l" / "a.jsonl", ledger(0, "opened", trigger="schedule", outcome="running", log=str(log))
    )
    last = write(
        tmp_path / "l" / "b.jsonl",
        ledger(
            61, "closed", ended_at=at(60), outcome="failed", exit_code=-1, tokens=usage, duration_ms=60000
        ),
        ledger(70, "decided", 8, outcome="skipped", reason="overlap", started_at=at(70)),
    )
    tally = take(db, tmp_path / "l")
    assert (tally.admitted, tally.events, tally.problems) == (3, 3, [])
    log.unlink()
    write(last, last.read_bytes(), ledger(80, "updated", cost_usd=0.29))
    take(db, last)
    assert rows(db, "type, run, trigger, outcome, reason, exit_code, tokens, cost_cents, cause_digest") == [
        ("opened", "nightly#7", "schedule", "", "", 0, 0, 0, ""),
        ("closed", "nightly#7", "", "failed", "", -1, 125, 29, cause_digest("port 9 is taken")),
        ("closed", "nightly#8", "", "skipped", "overlap", 0, 0, 0, ""),
    ]
    assert rows(db, "at_us, duration_ms")[1] == (START + 60 * SECOND, 60000)
    assert (known_to_ledger(db, "nightly"), known_to_ledger(db, "other")) == (True, False)


def test_bad_lines_are_named_and_the_rest_is_read(db, tmp_path):
    bad = [b"{oops}\n", ledger(2, "opened", 0), ledger(3, "opened", at="soon"), ledger(4, "opened", v=2)]
    odd = ledger(6, "closed", exit_code="x", cost_usd=1e308, duration_ms=10**30, sessions=[3, {"id": 4}])
    tally = take(
        db,
        write(tmp_path / "a.jsonl", ledger(1, "opened"), *bad, ledger(5, "paused"), odd),
        write(tmp_path / "t.jsonl", telemetry(3, more={"agent.targets": 7}), telemetry(4, session=None)),
    )
    assert [problem.line for problem in tally.problems] == [2, 3, 4, 5, 2]
    assert tally.unknown_line_types == {"paused": 1}
    assert rows(db, "type, exit_code, cost_cents") == [("opened", 0, 0), ("tool", 0, 0), ("closed", 0, 0)]


def test_telemetry_gives_calls_and_marks_once_each(db, tmp_path):
    lines = [
        telemetry(1, more={"agent.item.kind": "mark", "agent.mark.type": "user-message"}),
        telemetry(2, more={"agent.targets": ["src/a.py", "/w/app/b.py", "/etc/hosts"]}),
        telemetry(3, "search", more={"agent.targets": ["hit.py"], "agent.tool.is_error": True}),
        telemetry(4, "verify", more={"body": "pytest -q -> 0 targets, 0 outside"}),
        telemetry(5, "verify", more={"body": "pytest -q | tail -> 0 targets, 0 outside"}),
    ]
    assert take(db, write(tmp_path / "t.jsonl", *lines, lines[1])).admitted == 5
    assert rows(db, "mark, action, result, paths, flags", "origin = 'transcript'") == [
        ("user-message", "", "", [], []),
        ("", "edit", "ok", ["src/a.py", "b.py"], ["code-edit"]),
        ("", "search", "failed", [], []),
        ("", "verify", "ok", [], []),
        ("", "verify", "unknown", [], []),
    ]
    assert set(rows(db, "harness, adapter, repo")) == {("nightly", "crush", "local/app")}


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 2, 0), (2, 0, 1)])
def test_sessions_join_their_run_and_the_transcript_wins_in_any_order(db, tmp_path, order):
    closed = ledger(60, "closed", outcome="success", sessions=[{"id": "s1"}], tokens={"output": 100})
    files = [
        write(tmp_path / "l.jsonl", ledger(0, "opened"), closed),
        write(tmp_path / "t.jsonl", telemetry(5), telemetry(20, "read", "s2")),
        session().edit("a.py", tokens=30).wait(minutes=10).bash("ls").write(tmp_path / "s1.jsonl"),
    ]
    for index in order:
        take(db, files[index])
    assert rows(db, "type, tool, harness, unsupervised, tokens", "run = 'nightly#7'") == [
        ("opened", "", "nightly", False, 0),
        ("tool", "Edit", "nightly", False, 30),
        ("edge_added", "", "nightly", False, 0),
        ("tool", "Tool", "nightly", False, 0),
        ("closed", "", "nightly", False, 70),
        ("edge_ended", "", "nightly", False, 0),
    ]
    resumed = rows(db, "type, harness, unsupervised", "run <> 'nightly#7' AND type <> 'mark'")
    assert resumed == [(each, "claude-code/app", True) for each in ("opened", "tool", "closed")]


def test_a_tied_session_and_its_subagents_work_for_a_native_run(db, tmp_path):
    session().bash("ls").write(tmp_path / "p" / "s1.jsonl")
    helper = ClaudeCode("s1", start=to_datetime(START + 20 * SECOND), agent="a1").bash("ls")
    helper.write(tmp_path / "p" / "s1" / "subagents" / "agent-a1.jsonl")
    write_events(tmp_path / "p" / "e.jsonl", [event(0, "opened", harness="job", run="job#x")])
    take(db, tmp_path / "p")
    with admitting(db):
        tie_session(db, "s1", "job", "job#x", START)
    take(db, tmp_path / "p")
    assert rows(db, "type, run", "type <> 'mark'") == [
        ("opened", "job#x"),
        ("tool", "job#x"),
        ("tool", "job#x"),
    ]
