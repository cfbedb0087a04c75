from pathlib import Path

import pytest
import zstandard

from fleet_memory.agents.formats import Readers
from fleet_memory.ingest import importer, lines
from fleet_memory.ingest.transcripts import batch, reading, workers
from fleet_memory.settings import SourceSettings
from harness_policy.times import HOUR, MINUTE
from tests.fleet_memory.ingest.material import START, answer, call, calls, event, stored, write

SOON = START + MINUTE


def append(path, data):
    with path.open("ab") as file:
        file.write(data)


def results(db):
    return [(name.removeprefix("claude-code:"), result) for name, result in stored(db, "id, result")]


def test_an_unchanged_transcript_is_not_opened(take, tmp_path, monkeypatch):
    write(tmp_path / "s1.jsonl", calls(1, 2))
    assert take(tmp_path).admitted == 2
    monkeypatch.delattr(importer, "Importer")
    again = take(tmp_path)
    assert (again.files_unchanged, again.events) == (1, 0)


@pytest.mark.slow
def test_an_appended_transcript_resumes_with_its_open_calls_and_line_numbers(take, db, tmp_path):
    path = write(tmp_path / "s1.jsonl", calls(1), call(2), answer(2)[:40])
    assert take(path, now=SOON).unfinished == [(str(path), 4)]
    append(path, answer(2)[40:].rstrip())
    assert take(path, now=SOON).events == 1
    append(path, b"\nbroken\n" + calls(3))
    last = take(path, now=SOON)
    assert (last.events, [problem.line for problem in last.problems]) == (1, [5])
    assert results(db) == [("s1-1", "ok"), ("s1-2", "ok"), ("s1-3", "ok")]


@pytest.mark.slow
def test_an_unanswered_call_ends_after_its_deadline_though_the_file_is_unchanged(take, db, tmp_path):
    path = write(tmp_path / "s1.jsonl", call(1))
    assert take(path, now=SOON).admitted == 0
    assert take(path, now=SOON).files_unchanged == 1
    assert take(path, now=START + HOUR).admitted == 1
    assert take(path, now=START + HOUR).files_unchanged == 1
    assert results(db) == [("s1-1", "unknown")]


@pytest.mark.slow
@pytest.mark.parametrize("replacement", [(3,), (3, 4), (1, 3, 4)], ids=["shorter", "same size", "longer"])
def test_a_truncated_or_rotated_transcript_is_read_from_the_top(take, db, tmp_path, replacement):
    path = write(tmp_path / "s1.jsonl", calls(1, 2))
    take(tmp_path)
    path.rename(tmp_path / "s1.jsonl.1")
    write(path, calls(*replacement))
    assert take(tmp_path).problems == []
    assert results(db) == [(f"s1-{number}", "ok") for number in sorted({1, 2, *replacement})]


@pytest.mark.slow
def test_a_transcript_keeps_its_place_when_it_is_compressed(take, db, tmp_path):
    path = write(tmp_path / "s1.jsonl", calls(1), call(2))
    take(tmp_path, now=SOON)
    write(tmp_path / "s1.jsonl.zst", zstandard.compress(calls(1, 2)))
    path.unlink()
    assert take(tmp_path).events == 1
    assert results(db) == [("s1-1", "ok"), ("s1-2", "ok")]
    assert take(tmp_path).files_unchanged == 1


def test_a_batch_boundary_between_a_call_and_its_result_changes_nothing(take, db, tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "_BLOCK_BYTES", 200)
    monkeypatch.setattr(reading, "_READING_BYTES", 1)
    monkeypatch.setattr(batch, "_BATCH_OBSERVATIONS", 1)
    assert take(write(tmp_path / "s1.jsonl", calls(1, 2))).events == 2
    assert results(db) == [("s1-1", "ok"), ("s1-2", "ok")]


@pytest.mark.slow
def test_an_event_from_the_future_is_refused_until_its_time_has_come(take, db, tmp_path):
    path = write(tmp_path / "s1.jsonl", calls(1, 900))
    early = take(path, now=SOON)
    assert (early.admitted, early.rejected) == (1, 1)
    assert "more than 5 minutes ahead" in early.problems[0].cause
    assert early.problems[0].line == len(path.read_bytes().splitlines())
    assert take(path).admitted == 1
    assert results(db) == [("s1-1", "ok"), ("s1-900", "ok")]


@pytest.mark.slow
def test_worker_processes_give_what_one_process_gives(take, db, tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "_WORKERS", 2)
    monkeypatch.setattr(workers, "_WORTHWHILE_BYTES", 1)
    monkeypatch.setattr(workers, "_PARCEL_BYTES", 1)
    monkeypatch.delattr(importer, "read_transcript")
    write(tmp_path / "a.jsonl", calls(1), b"broken\n")
    write(tmp_path / "b.jsonl", calls(2, session="s2"), b'{"half')
    write(tmp_path / "c.jsonl", event(id="native"))
    write(tmp_path / "d.jsonl", "{}".encode("utf-16"))
    result = take(tmp_path)
    assert [(Path(problem.file).name, problem.line) for problem in result.problems] == [
        ("a.jsonl", 3),
        ("d.jsonl", 0),
    ]
    assert (result.files_read, result.unfinished) == (3, [(str(tmp_path / "b.jsonl"), 3)])
    assert results(db) == [("native", "ok"), ("s1-1", "ok"), ("s2-2", "ok")]


def test_a_late_result_is_counted_in_place_of_the_unknown_one(take, db, tmp_path):
    late, never = (call(n).replace(b'"ls"', b'"pytest"') for n in (1, 2))
    result = take(write(tmp_path / "s1.jsonl", late, never, calls(2000), answer(1)))
    assert results(db) == [("s1-1", "ok"), ("s1-2", "unknown"), ("s1-2000", "ok")]
    assert (result.events, result.actions["verify"], result.unknown_verifies) == (3, 2, 1)


def test_a_session_may_be_named_by_a_file_whose_name_is_not_utf8():
    line = call(1).replace(b'"sessionId": "s1", ', b"")
    reader = Readers(SourceSettings()).open("claude-code", Path("caf\udce9.jsonl"), None)
    reader.feed(line)
    assert reader.state()
    assert [seen.session for seen in reader.drain(START + HOUR).observations] == ["caf\\udce9"] * 2
