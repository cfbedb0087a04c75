import hashlib
import json

import pytest

from aggregates.schema import FIELDS, KIND_OF_TYPE, fields_of_type
from fleet_memory.ingest import lines, tally
from fleet_memory.ingest.native import batch
from tests.fleet_memory.ingest.material import AT, START, event, stored, write

BAD_LINES = [
    (b"{oops\n", "not valid JSON"),
    (event().strip() + event(), "not valid JSON"),
    (b"[1]\n", "expected a JSON object"),
    (b"null\n", "expected a JSON object"),
    (b"{}\n", '"type" is missing'),
    (b'{"type":"tool","run":"\xe9"}\n', "not UTF-8"),
    (event(type="tol"), '"type" is "tol", not one of tool, attempt'),
    (event(type=3), '"type" is 3, not one of'),
    (event(type="tick"), "ticks come by themselves"),
    (event(kind="tick"), "this type is a run_event"),
    (event(at=None), '"at" is missing'),
    (event(at=1790823620), '"at" is 1790823620, not an RFC 3339 time'),
    (event(at="2026-10-01"), "not an RFC 3339 time"),
    (event(at="2026-02-30T00:00:00Z"), "not an RFC 3339 time"),
    (event(at="2026-10-01T03:00:20"), "no offset; add Z"),
    (event(at="0001-01-01T00:00:00Z"), "before 1970"),
    (event(at="2026-10-02T00:05:00.000001Z"), "more than 5 minutes ahead"),
    (event(tokens="3"), '"tokens" must be a whole number of at most 64 bits, not a string'),
    (event(tokens=1.5), '"tokens" must be a whole number'),
    (event(tokens=True), '"tokens" must be a whole number'),
    (event(tokens=2**63), '"tokens" does not fit'),
    (event(tokens=-(2**63) - 1), '"tokens" must be a whole number'),
    (event(id=7), '"id" must be a string, not a number'),
    (event(run={"a": 1}), '"run" must be a string, not an object'),
    (event(is_error="true"), '"is_error" must be true or false'),
    (event(paths="a.py"), '"paths" must be a list of strings, not a string'),
    (event(paths=["a", 1]), '"paths" must be a list of strings'),
    (event(paths=["a", None]), 'an entry of "paths" is null'),
    (event(flags=["x"] * 65), '"flags" has more than 64 entries'),
    (event(programs=["x" * 1025]), 'an entry of "programs" is longer than 1,024 bytes'),
    (event(branch="é" * 513), '"branch" is longer than 1,024 bytes'),
    (event(action="write"), '"action" is "write", not one of search'),
    (event(result="error"), '"result" is "error", not one of ok'),
    (event(result="ok", is_error=True), 'conflicts with "is_error": true'),
    (event(result="failed", is_error=False), 'conflicts with "is_error": false'),
    (event(path="b", paths=["a", "b"]), 'not the first of "paths"'),
    (event(note="x" * 2**20), "longer than 1 MiB"),
    (event(run="?").replace(b'"?"', b"[" * 10_000 + b"]" * 10_000), '"run" must be a string'),
]


def test_each_bad_line_is_named_and_loses_no_good_line(take, db, tmp_path, monkeypatch):
    monkeypatch.setattr(tally, "MAX_NAMED_PROBLEMS", 100)
    monkeypatch.setattr(batch, "MAX_NAMED_PROBLEMS", 100)
    pairs = (line + event(id=f"e{n}") for n, (line, _) in enumerate(BAD_LINES))
    result = take(write(tmp_path / "e.jsonl", *pairs))
    assert [problem.line for problem in result.problems] == list(range(1, 2 * len(BAD_LINES), 2))
    for problem, (_, cause) in zip(result.problems, BAD_LINES, strict=True):
        assert cause in problem.cause
    assert result.rejected == result.admitted == len(BAD_LINES)
    assert stored(db) == [f"e{n}" for n in range(len(BAD_LINES))]


NORMALISED = [
    ({}, {"kind": "run_event", "result": "ok", "is_error": False, "paths": [], "at_us": START}),
    ({"is_error": True}, {"result": "failed"}),
    ({"result": "failed"}, {"is_error": True}),
    ({"result": "denied", "is_error": False}, {"result": "denied", "is_error": False}),
    ({"type": "attempt", "result": "failed"}, {"result": "", "is_error": False}),
    ({"run": "a#1"}, {"session": "a#1"}),
    ({"run": "a#1", "session": "s"}, {"session": "s"}),
    ({"type": "voted", "run": "a#1"}, {"kind": "fact_event", "session": ""}),
    ({"path": "a"}, {"paths": ["a"], "path": "a"}),
    ({"paths": ["a", "b"]}, {"paths": ["a", "b"], "path": "a"}),
    ({"type": "edge_added", "path": "a", "from": "x"}, {"paths": ["a"], "from": "x"}),
    ({"tokens": None, "flags": None, "repo": None}, {"tokens": 0, "flags": [], "repo": ""}),
    ({"tokens": 2**63 - 1, "branch": "é" * 512}, {"tokens": 2**63 - 1, "branch": "é" * 512}),
    ({"type": "mark", "mark": "my-own", "tool": 5}, {"mark": "my-own", "tool": ""}),
    ({"tool": "'); DROP TABLE journal; --\0"}, {"tool": "'); DROP TABLE journal; --\0"}),
    ({"at": "2026-10-01 05:00:20+0200"}, {"at_us": START}),
    ({"at": "2026-09-30T23:30:20-03:30"}, {"at_us": START}),
    ({"at": "2026-10-01t03:00:20.123456789z"}, {"at_us": START + 123456}),
    ({"at": "2026-10-02T00:05:00Z", "kind": "run_event"}, {"type": "tool"}),
]


def test_fields_are_normalised(take, db, tmp_path):
    result = take(
        write(tmp_path / "e", *(event(id=str(n), **given) for n, (given, _) in enumerate(NORMALISED)))
    )
    assert result.problems == []
    assert result.unknown_keys == {"result": 1, "tool": 1}
    rows = {row["id"]: row for row in stored(db, "journal")}
    for number, (_, expected) in enumerate(NORMALISED):
        assert {name: rows[str(number)][name] for name in expected} == expected


def test_every_field_is_kept_by_just_the_types_that_set_it(take, db, tmp_path):
    by_type = {"string": "x", "int": 3, "bool": True, "list": ["x"]}
    full = {name: by_type[field.type] for name, field in FIELDS.items() if name not in ("id", "kind", "type")}
    full |= {"action": "read", "result": "failed"}
    types = [name for name in KIND_OF_TYPE if name != "tick"]
    assert take(write(tmp_path / "e", *(event(type=name, **full) for name in types))).admitted == len(types)
    for row in stored(db, "journal"):
        expected = {*fields_of_type(row["type"]), *(["paths"] if row["kind"] == "graph_event" else [])}
        assert {name for name in FIELDS if row[name]} == expected


def test_a_derived_id_follows_the_content_not_its_spelling_or_neighbours(take, db, tmp_path):
    take(write(tmp_path / "a", event(is_error=True, path="é")))
    content = f'{START},is_error=true,kind="run_event",path="é",paths=["é"],result="failed",type="tool"'
    assert stored(db) == ["native:" + hashlib.md5(content.encode()).hexdigest()]
    respelt = {
        "paths": ["é"],
        "result": "failed",
        "type": "tool",
        "at": "2026-10-01 04:00:20.0+01:00",
        "x": 1,
    }
    other = event(type="closed", exit_code=1, tokens=2)
    assert take(write(tmp_path / "b", json.dumps(respelt).encode(), b"\n", other)).admitted == 1


@pytest.mark.slow
@pytest.mark.parametrize("small_batches", [False, True])
def test_identical_lines_stay_apart_and_the_first_of_one_id_wins(
    take, db, tmp_path, monkeypatch, small_batches
):
    if small_batches:
        monkeypatch.setattr(lines, "_BLOCK_BYTES", 150)
        monkeypatch.setattr(batch, "_BATCH_LINES", 2)
    one = write(
        tmp_path / "a", event(), event(id="e", tool="1st"), event(), event(id="e", tool="2nd"), event()
    )
    two = write(tmp_path / "b", event(), event())
    result = take(one, two)
    assert (result.events, result.admitted) == (7, 4)
    base = stored(db)[0]
    assert stored(db, "id, tool") == [(base, ""), ("e", "1st"), (f"{base}-2", ""), (f"{base}-3", "")]
    assert take(two, one).admitted == 0


def test_the_tally_describes_what_was_read(take, tmp_path):
    old = event(at="2026-01-01T00:00:00Z", run="a#1", action="verify", result="unknown", colour="red")
    path = write(
        tmp_path / "e", old, event(run="a#2", action="verify"), event(type="attempt", action="edit", at=AT)
    )
    result = take(path)
    assert result.sessions == {"a#1", "a#2"}
    assert (result.actions, result.unknown_verifies) == ({"verify": 2}, 1)
    assert (result.unknown_keys, result.past_retention, result.span[1]) == ({"colour": 1}, 1, START)
    assert take(path).past_retention == 0


ODD = [
    ({"type": "closed", "outcome": "faild"}, 'did you mean "failed"'),
    ({"type": "mark", "mark": "zzz"}, "the usual values are user-message"),
    ({"flags": ["push", "force_push"]}, 'did you mean "force-push"'),
    ({"tokens": -5}, '"tokens" is -5'),
    ({"paths": ["a.py", "/srv/a.py"]}, 'a path is "/srv/a.py"'),
]


@pytest.mark.parametrize(("fields", "complaint"), ODD)
def test_unexpected_values_are_kept_and_counted(take, tmp_path, fields, complaint):
    usual = event(type="closed", outcome="failed", exit_code=-9) + event(flags=["push"], path=".ci/run")
    result = take(write(tmp_path / "e", usual, event(**fields), event(path="C:\\a.py")))
    assert (result.admitted, result.odd_events, result.first_oddity.line) == (4, 2, 3)
    assert complaint in result.first_oddity.cause


def test_batches_that_overlap_with_reading_lose_no_line_before_damage(take, db, tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "_BLOCK_BYTES", 200)
    monkeypatch.setattr(batch, "_BATCH_LINES", 8)
    given = [b"{oops\n", b"\xe9\n", *(event(id=f"e{number:02}") for number in range(20))]
    path = write(tmp_path / "a", *given[2:12], *given[:2], *given[12:])
    read = lines.Lines._read

    def damaged(self):
        yield from read(self)
        raise OSError("damaged")

    monkeypatch.setattr(lines.Lines, "_read", damaged)
    result = take(path)
    assert stored(db) == [f"e{number:02}" for number in range(20)]
    assert (result.rejected, [line for _, line, _ in result.problems]) == (2, [0, 11, 12])
    assert db.execute("SELECT count(*) FROM duckdb_databases() WHERE NOT internal").fetchall() == [(1,)]


def test_rows_are_numbered_by_time_and_then_by_line(take, db, tmp_path):
    take(write(tmp_path / "a", event(id="known")))
    seconds = {"c": 2, "known": 0, "b": 1, "d": 2, "a": 0}
    later = (event(id=name, at=f"2026-01-01T00:00:0{second}Z") for name, second in seconds.items())
    take(write(tmp_path / "b", *later))
    numbered = db.execute("SELECT seq, id FROM journal").fetchall()
    assert numbered == [*enumerate(["known", "a", "b", "c", "d"], 1)]
