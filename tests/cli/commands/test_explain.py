import json

import pytest
from typer.testing import CliRunner

from aggregates.journal import last_tick
from cli.app import app
from harness_policy.store.database import open_store
from harness_policy.store.snapshot import write_snapshot
from harness_policy.times import MINUTE
from tests.support import START, make_rule, row, store_rows, write_rule

WHEN = """event.tool != "" && sum("tokens", {"run": event.run}, duration("7m")) > 20
&& count_since({"tool": "Bash"}, {"mark": "user-message"}, duration("1h")) >= 1"""
FIRE = f"r@{make_rule(WHEN, level='hold').hash[:8]}/e9"

EXPECTED = r"""
Suppressed until 2026-03-02T01:06:00Z by the fire at 2026-03-02T00:06:00Z.

Rule      r (local): A rule under test.
Call      Bash \x1b[2J[red]\n
Event     2026-03-02 00:08:00 UTC, id=e9
          type = "tool", run = "h#1", tokens = 1, tool = "Bash",
          paths = ["\u001b[2J[red]\n"], path = "\u001b[2J[red]\n"

 1 true   event.tool != ""
            event.tool = "Bash"
 2 true   sum("tokens", {"run": event.run}, duration("7m")) > 20
            sum tokens = 21: 6 rows in the 7m after 2026-03-02 00:01:00
            where kind = "run_event", run = "h#1"
                   7m ago  (too old) tokens = 1 tool Bash id=e2
                        …  1 earlier row not shown: add --all
                   5m ago  tokens = 3 tool Bash id=e4
                   4m ago  tokens = 4 tool Bash id=e5
                   3m ago  tokens = 5 tool Bash id=e6
                   2m ago  tokens = 6 tool Bash id=e7
               this event  tokens = 1 tool Bash \x1b[2J[red]\n id=e9
 3 true   count_since({"tool": "Bash"}, {"mark": "user-message"},
          duration("1h")) >= 1
            count_since = 1: 1 row in the 1h after 2026-03-01 23:08:00
            where kind = "run_event", tool = "Bash"
            reset kind = "run_event", mark = "user-message"
                   1m ago  (reset) h#2 mark id=e8
               this event  tool \x1b[2J[red]\n id=e9

Cooldown  1h for run h#1. r@d795e9be/e7 started one that runs until 2026-03-02
          01:06:00. Replayed as with --since 2026-03-02T00:00:00Z.
Mode      active
Level     notify. The rule declares hold, but the enforce list in policy.toml
          does not name it, so it only notifies. Add "r@d795e9bed937acf7" to
          enforce this version.
""".lstrip()


def rules(*arguments):
    done = CliRunner().invoke(app, ["rules", *map(str, arguments)], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


@pytest.fixture(autouse=True)
def history(home, monkeypatch):
    monkeypatch.setattr("cli.output._PIPED_WIDTH", 80)
    rows = [row(START + at * MINUTE, run="h#1", tool="Bash", tokens=at) for at in range(7)]
    rows.append(row(START + 7 * MINUTE, "mark", run="h#2", mark="user-message"))
    rows.append(row(START + 8 * MINUTE, run="h#1", tool="Bash", tokens=1, paths=["\x1b[2J[red]\n"]))
    with open_store(home / "journal.duckdb", write=True) as db:
        store_rows(db, rows)
        write_snapshot(db, home / "copy.parquet", last_tick(db))
    write_rule(home / "rules", WHEN, level="hold")


def test_an_explanation_at_80_columns():
    assert rules("explain", "--rule", "r", "--event", "e9") == EXPECTED


@pytest.mark.slow
def test_all_and_json_list_every_row_also_from_a_snapshot(inside, home):
    listed = rules("explain", FIRE, "--all")
    (home / "journal.duckdb").unlink()

    found = json.loads(inside("rules", "explain", FIRE, "--json", "--journal", home / "copy.parquet").stdout)

    assert [each["seq"] for each in found["aggregates"][0]["rows"]] == [3, 4, 5, 6, 7, 9]
    assert "id=e3" in listed
    assert "not shown" not in listed


@pytest.mark.slow
def test_list_and_show_report_a_faulty_rule(home):
    write_rule(home / "rules", "event.nope", name="broken")

    listed = {each["rule"]: each for each in json.loads(rules("list", "--json"))}

    assert listed["r"].items() >= {"source": "local", "declared_level": "hold", "level": "notify"}.items()
    assert listed["broken"].items() >= {"mode": "disabled", "reason": "compile", "hash": None}.items()
    assert "broken is disabled (compile)" in rules("list")
    assert "^^^" in rules("show", "broken")
    assert f'enforce = ["r@{listed["r"]["hash"][:16]}"]' in rules("show", "r")
