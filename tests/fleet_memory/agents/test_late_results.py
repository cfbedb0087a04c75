"""A result that comes after its call was given up as unknown."""

import pytest

from fleet_memory.agents.decoding import read_time
from fleet_memory.ingest.run import IngestOptions, ingest
from fleet_memory.settings import SourceSettings
from harness_policy.store.database import scratch_store
from harness_policy.times import DAY, to_micros
from tests.fleet_memory.agents.builders import ClaudeCode, Codex
from tests.fleet_memory.agents.reading import tools

RED = "=== 2 failed, 1 passed in 0.4s ==="


def claude_code():
    return ClaudeCode().prompt().call("Bash", {"command": "pytest | tail"}, tokens=7)


def codex():
    return Codex().prompt().usage(7, 7).call("exec_command", {"cmd": "pytest"})


LATE = {
    "after silence": claude_code().wait(hours=1).result(RED),
    "after a prompt": claude_code().prompt().result(RED),
    "in a poll": codex().wait(hours=1).running(5).call("write_stdin", {"session_id": 5}).exited(1),
    "as a summary, with no end": codex().wait(hours=1).running(5, RED),
}


def take(db, path, now):
    ingest(db, [str(path)], IngestOptions(SourceSettings(), now, 45 * DAY, lambda *_: None))


def journal(db):
    return db.execute("SELECT * EXCLUDE (seq) FROM journal ORDER BY id").fetchall()


@pytest.mark.slow
@pytest.mark.parametrize("case", LATE)
def test_it_replaces_the_unknown_however_the_file_is_read(db, tmp_path, case):
    transcript, path = LATE[case], tmp_path / "s1.jsonl"
    end = to_micros(transcript.now)
    next_times = [read_time(record["timestamp"]) for record in transcript.records[1:]] + [end + DAY]
    for line, now in zip(transcript.lines(), next_times, strict=True):
        with path.open("ab") as file:
            file.write(line + b"\n")
        take(db, path, now)
    calls = db.execute("SELECT result, at_us, tokens FROM journal WHERE type = 'tool'").fetchall()
    assert calls == [("failed", end, 7)]
    with scratch_store() as at_once:
        take(at_once, path, end + DAY)
        assert journal(at_once) == journal(db)


def test_one_that_tells_nothing_is_not_reported_again():
    assert [each.result for each in tools(claude_code().wait(hours=1).result(""))] == ["unknown"]
