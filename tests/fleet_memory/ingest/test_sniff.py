import gzip
from codecs import BOM_UTF8

import pytest
import zstandard

from tests.fleet_memory.ingest.material import calls, event, stored, write

CLEAN = event(id="a") + event(id="b")


def test_files_as_people_save_them_give_the_clean_result(take, tmp_path):
    variants = {
        "bom.jsonl": BOM_UTF8 + CLEAN,
        "joined.jsonl": BOM_UTF8 + event(id="a") + BOM_UTF8 + event(id="b"),
        "crlf.jsonl": CLEAN.replace(b"\n", b"\r\n\r\n"),
        "spaced.txt": b"\n \t\n" + CLEAN.replace(b"\n", b" \n\n  "),
        "unended.jsonl": CLEAN.rstrip(),
        "frames.jsonl.zst": zstandard.compress(event(id="a")) + zstandard.compress(event(id="b")),
        "[a]*?'\"$x.jsonl": CLEAN,
    }
    result = take(*(write(tmp_path / name, data) for name, data in variants.items()))
    assert (result.problems, result.unfinished) == ([], [])
    assert (result.admitted, result.events) == (2, 2 * len(variants))


def test_a_compressed_file_that_is_still_written_gives_its_whole_blocks(take, tmp_path):
    packer = zstandard.ZstdCompressor().compressobj()
    first = packer.compress(event(id="a")) + packer.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
    rest = packer.compress(event(id="b")) + packer.flush()
    for data in (first + rest[:5], first + rest):
        result = take(write(tmp_path / "growing.jsonl.zst", data))
        assert (result.admitted, result.problems) == (1, [])


def test_a_named_file_of_another_format_is_refused_with_its_cause(take, tmp_path):
    causes = {
        "UTF-16": CLEAN.decode().encode("utf-16"),
        "bare CR": CLEAN.replace(b"\n", b"\r"),
        "gzip": gzip.compress(CLEAN),
        "JSON array": b"[\n" + event().strip() + b",\n" + event() + b"]\n",
        "spread over lines": b'{\n  "type": "tool"\n}\n',
        "damaged": zstandard.FRAME_HEADER + b"\xff" * 50,
        "no known format": b"at,type\n1,2\n",
    }
    files = {str(write(tmp_path / str(n), data)): cause for n, (cause, data) in enumerate(causes.items())}
    result = take(*files, write(tmp_path / "good", CLEAN), write(tmp_path / "empty"))
    assert (result.admitted, result.files_refused) == (2, len(causes))
    for problem in result.problems:
        assert files[problem.file] in problem.cause


@pytest.mark.parametrize("body", [event(id="a"), calls(1)], ids=["native", "transcript"])
def test_a_bad_first_line_does_not_lose_the_file(take, db, tmp_path, body):
    write(tmp_path / "x.jsonl", b'ol", "cut": true}\n', body)
    result = take(tmp_path)
    assert ([problem.line for problem in result.problems], stored(db, "type")) == ([1], ["tool"])


def test_a_folder_gives_only_its_events_and_transcripts(take, db, tmp_path):
    project = tmp_path / ".claude/projects/app"
    write(project / "s1.jsonl", calls(1))
    write(project / "empty.jsonl")
    write(project / "s1/tool-results/out.txt", event(id="printed by a tool"))
    write(project / "s1/subagents/agent-1.meta.json", b'{"agentType":"Explore"}')
    write(project / "memory/notes.md", b"# Notes\n")
    write(tmp_path / ".claude/plugins/x/fixture.jsonl", calls(9))
    write(tmp_path / "copy/history.jsonl", b'{"display":"hi","timestamp":1,"sessionId":"s1"}\n')
    write(tmp_path / "logs/package.json", b'{\n"type": "module"\n}\n')
    write(tmp_path / "logs/events.log", event(id="native"))
    (tmp_path / "logs/loop").symlink_to(tmp_path)
    result = take(tmp_path, project / "s1.jsonl")
    assert (result.problems, result.files_read, result.events) == ([], 2, 2)
    assert stored(db) == ["native", "claude-code:s1-1"]
    assert result.missed == [(str(project / "empty.jsonl"), 0, "is empty")]


def test_a_jsonl_file_in_a_folder_is_not_passed_over_in_silence(take, tmp_path):
    misspelt = write(tmp_path / "x.jsonl", event().replace(b'"at"', b'"timestamp"'))
    foreign = write(tmp_path / "y.jsonl", b'{"level":"info"}\n')
    write(tmp_path / "s1/subagents/workflows/w/journal.jsonl", b'{"step":1}\n')
    write(tmp_path / "agent-1.jsonl")
    result = take(tmp_path)
    assert result.problems == [(str(misspelt), 1, '"at" is missing; rename "timestamp" to "at"')]
    assert [(file, cause[:21]) for file, _, cause in result.missed] == [
        (str(foreign), "is in no known format")
    ]
