import gzip

import pytest
import zstandard

from aggregates.admission import admitting
from fleet_memory.calls.cause import cause_digest
from fleet_memory.derive.ledger import known_to_ledger
from fleet_memory.derive.ties import tie_session
from fleet_memory.ingest.run import IngestOptions, ingest
from fleet_memory.settings import SourceSettings
from harness_policy.times import DAY, SECOND, to_datetime
from policy_engine.live.holds import StandingHold
from policy_service.api.runs import Gate
from tests.fleet_memory.agents.builders import ClaudeCode
from tests.fleet_memory.ingest.material import write
from tests.fleet_memory.supervisor.lines import at, ledger, telemetry
from tests.seeds import some
from tests.support import START, event, write_events


def take(db, *paths):
    options = IngestOptions(SourceSettings(), START + DAY, 45 * DAY, lambda *_: None)
    return ingest(db, [str(path) for path in paths], options)


def rows(db, fields, where="kind = 'run_event'"):
    return db.execute(
        f"SELECT {fields} FROM journal WHERE kind <> 'call' AND ({where}) ORDER BY at_us, seq"
    ).fetchall()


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


@pytest.mark.slow
@pytest.mark.parametrize("order", some([(0, 1, 2), (1, 2, 0), (2, 0, 1)]))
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


@pytest.mark.slow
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


FINISHED = b"2026/03/02 09:15:29 INFO run finished run_id=2 outcome=failed exit_code=1\n"


def failed_run(folder, number, output, name=None, **keys):
    """The lines of a run whose log ends as the daemon ends it."""
    content = b"[harness] starting\n" + output + b"[harness] exited\n" + FINISHED
    packed = {".zst": zstandard.compress, ".gz": gzip.compress}.get(name and name[name.rindex(".") :], bytes)
    write(folder / (name or f"{number}.log"), packed(content))
    opened = ledger(number * 10, "opened", number, log=str(folder / f"{number}.log"))
    return opened + ledger(number * 10 + 1, "closed", number, outcome="failed", **({"exit_code": 1} | keys))


def test_the_cause_is_the_run_s_own_last_line_wherever_that_is_kept(db, tmp_path):
    result = b'{"type":"result","subtype":"success","result":"Credit is too low","session_id":"s"}\n'
    write(tmp_path / "6.stream.jsonl", b'{"type":"system"}\n', result)
    lines = [
        failed_run(tmp_path, 1, b"no disk\n"),
        failed_run(tmp_path, 2, b"no token\r\n\n"),
        failed_run(tmp_path, 3, b""),
        failed_run(tmp_path, 4, b"x\n" * 100_000 + b"no disk\n", "4.log.zst"),
        failed_run(tmp_path, 5, b"no disk\n", "5.log.gz"),
        failed_run(tmp_path, 6, b"a warning at each start\n"),
    ]
    take(db, write(tmp_path / "l.jsonl", *lines))
    said = ["no disk", "no token", "", "no disk", "no disk", "success Credit is too low"]
    assert rows(db, "cause_digest", "type = 'closed'") == [(cause_digest(each),) for each in said]


def test_a_start_that_the_gate_refuses_is_skipped_and_stays_so(db, tmp_path):
    hold = StandingHold.model_construct(rule="r", message="It keeps failing")
    refusal = f"held: {Gate(harness='nightly', held=True, holds=[hold]).refusal}\n".encode()
    file = write(
        tmp_path / "l.jsonl",
        failed_run(tmp_path, 1, refusal, exit_code=75),
        failed_run(tmp_path, 2, refusal, exit_code=None),
        failed_run(tmp_path, 3, b"", exit_code=75),
        failed_run(tmp_path, 4, b"the mail server is busy\n", exit_code=75),
        failed_run(tmp_path, 5, refusal + b"no disk\n"),
    )
    take(db, file)
    (tmp_path / "2.log").unlink()
    take(db, write(file, file.read_bytes(), ledger(90, "updated", 2, cost_usd=0.01)))
    assert rows(db, "outcome, reason, cause_digest <> ''", "type = 'closed'") == [
        *[("skipped", "held", False)] * 3,
        *[("failed", "", True)] * 2,
    ]


def test_a_stored_cause_that_is_the_daemon_s_line_is_read_again(db, tmp_path):
    file = write(tmp_path / "l.jsonl", failed_run(tmp_path, 1, b"no disk\n"))
    take(db, file)
    for table in ("ledger_runs", "journal"):
        query = f"UPDATE {table} SET cause_digest = ? WHERE cause_digest <> ''"
        db.execute(query, [cause_digest(FINISHED.decode())])
    take(db, write(file, file.read_bytes(), ledger(90, "opened", 2)))
    assert rows(db, "cause_digest", "type = 'closed'") == [(cause_digest("no disk"),)]
