import json

from tests.fleet_memory.ingest.material import event, write

OLD = "2020-01-01T10:00:00Z"


def test_it_summarises_and_suggests_the_next_command(harness, tmp_path):
    lines = [event(at=OLD, run="a#1", action="verify", result=result, hue=1) for result in ("ok", "unknown")]
    write(tmp_path / "e.jsonl", *lines, b'{"at":')
    done = harness("ingest", "e.jsonl", cwd=tmp_path)
    assert done.stdout.splitlines() == [
        "Admitted 2 events.",
        "  Files     1 read",
        "  Sessions  1",
        "  Span      2020-01-01 10:00 to 2020-01-01 10:00 UTC",
        "  Calls     2 verify",
        "  Verify    1 of 2 results unknown (50%)",
        "",
        "Next: harness rules backtest --since all",
    ]
    waiting, keys, old = done.stderr.splitlines()
    assert waiting == "warning: e.jsonl:3: the last line is half written; it waits for the next ingest"
    assert keys == 'warning: ignored 1 unknown key: "hue" (2)'
    assert old.startswith("warning: admitted 2 events older than journal_retention (45d)")


def test_bad_lines_are_named_then_counted_and_the_exit_code_is_1(harness):
    text = (event(at=OLD, id="a") * 2 + event(type="\x1b[2J") * 12).decode()
    done = harness("ingest", "-", "--json", input=text, code=1)
    assert json.loads(done.stdout) == {"admitted": 1, "duplicates": 1, "rejected": 12}
    assert 'error: <stdin>:3: "type" is "\\x1b[2J"' in done.stderr
    assert done.stderr.endswith("error: and 2 more\n")


def test_it_says_where_it_looked_when_there_is_nothing(harness, home):
    assert f"  {home.parent}/.codex/archived_sessions\n" in harness("ingest").stdout
