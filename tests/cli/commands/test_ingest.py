import json

import pytest

from tests.fleet_memory.ingest.material import calls, event, write

OLD = "2020-01-01T10:00:00Z"


def test_it_summarises_and_suggests_the_next_command(inside, home, tmp_path):
    (home / "policy.toml").write_text("[memory.rules]\njournal_retention = '45d'")
    lines = [event(at=OLD, run="a#1", action="verify", result=result, hue=1) for result in ("ok", "unknown")]
    write(tmp_path / "e.jsonl", *lines, b'{"at":')
    done = inside("ingest", "e.jsonl", cwd=tmp_path)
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


@pytest.mark.slow
def test_bad_lines_are_named_then_counted_and_the_exit_code_is_1(harness):
    text = (event(at=OLD, id="a") * 2 + event(type="\x1b[2J") * 12).decode()
    done = harness("ingest", "-", "--json", input=text, code=1)
    assert json.loads(done.stdout) == {"admitted": 1, "duplicates": 1, "rejected": 12}
    assert 'error: <stdin>:3: "type" is "\\x1b[2J"' in done.stderr
    assert done.stderr.endswith("error: and 2 more\n")


def test_it_says_where_it_looked_when_there_is_nothing(inside, home):
    assert f"  {home.parent}/.codex/archived_sessions\n" in inside("ingest").stdout


@pytest.mark.slow
def test_a_cut_line_on_standard_input_is_rejected(harness):
    done = harness("ingest", "-", "--json", input=event(at=OLD).decode() + '{"at":', code=1)
    assert json.loads(done.stdout) == {"admitted": 1, "duplicates": 0, "rejected": 1}
    assert "error: <stdin>:2: the input ends in the middle of this line" in done.stderr


@pytest.mark.slow
def test_it_gives_the_line_that_joins_two_keys_and_says_what_settings_changed(inside, home, tmp_path):
    write(tmp_path / "in/s1.jsonl", calls(1).replace(b"2026-", b"2020-"))
    write(tmp_path / "in/e.jsonl", event(at=OLD, repo="h/a/app", tokens=-1))
    write(tmp_path / "in/log.jsonl", b"{}\n")
    done = inside("ingest", "in", cwd=tmp_path)
    joining = '  [repos]\n  "local/app" = "h/a/app"\n'
    assert "  Repos     h/a/app, local/app\n" in done.stdout
    assert joining in done.stdout
    assert "warning: passed over in/log.jsonl: is in no known format" in done.stderr
    assert "kept 1 event with a value that no rule would expect, such as in/e.jsonl:1" in done.stderr
    write(home / "policy.toml", joining.encode(), b'[sources]\nverify_commands = ["ls"]\n')
    summary = inside("ingest", "in", cwd=tmp_path).stdout
    assert "1 transcript read again" in summary
    assert "the repo of 1 stored event" in summary
    assert "  Repos     h/a/app\n" in summary
