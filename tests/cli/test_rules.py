import json
import subprocess
import sys

import pytest

from harness_policy.store.database import open_store
from harness_policy.times import MINUTE
from tests.support import START, row, store_rows, write_rule


@pytest.fixture
def history(home):
    failed = {"harness": "h\x1b[2J[red]", "run": "h#1", "outcome": "failed", "cause_digest": "c"}
    with open_store(home / "journal.duckdb", write=True) as db:
        store_rows(db, [row(START + at * MINUTE, "closed", **failed) for at in range(4)])
    return home / "journal.duckdb"


def test_a_backtest_gives_the_effective_level_and_writes_nothing(inside, home, history):
    before = history.read_bytes()
    (home / "policy.toml").write_text(
        '[memory.rules]\nenforce = ["restart-into-same-failure"]\ndisable = ["edit-conflict"]'
    )

    result = json.loads(inside("rules", "backtest", "--json").stdout)

    rules = {rule["rule"]: rule for rule in result["rules"]}
    assert (result["since"], result["until"], result["rows"]) == (
        "2026-03-02T00:00:00Z",
        "2026-03-02T00:03:00Z",
        4,
    )
    assert len(rules) == 20
    (fire,) = rules["restart-into-same-failure"]["fires"]
    expected = {"at": "2026-03-02T00:02:00Z", "seq": 3, "event_id": "e3", "level": "hold", "aggregates": [3]}
    assert fire.items() >= expected.items()
    assert rules["restart-into-same-failure"]["suppressed"] == 1
    assert history.read_bytes() == before


@pytest.mark.slow
def test_a_faulty_rule_disables_itself_alone(inside, home, history):
    broken = write_rule(home / "rules", 'event.harnes == "h"', "broken")

    done = inside("rules", "backtest")

    assert f"{broken}:4:" in done.stderr
    assert "h\\x1b[2J[red] has failed 3 times" in done.stdout
    assert "notify (hold if enforced)" in done.stdout
    assert "loop-stop-recurs" in done.stdout.partition("cannot trigger")[2]
    assert "no loop_stopped events" in inside("rules", "backtest", "loop-stop-recurs").stdout
    assert "1 fire" in inside("rules", "backtest", broken, "restart-into-same-failure", code=1).stdout


def test_lint_points_at_the_fault(inside, tmp_path):
    write_rule(tmp_path, "true", "good")
    write_rule(tmp_path, "event.tokenz > 1", "bad")

    assert "^^^^^^" in inside("rules", "lint", tmp_path, code=1).stdout
    result = json.loads(inside("rules", "lint", tmp_path, "--json", code=1).stdout)
    assert (result["ok"], [(rule["rule"], rule["ok"]) for rule in result["rules"]]) == (
        False,
        [("bad", False), ("good", True)],
    )
    assert result["rules"][0]["errors"][0].keys() >= {"reason", "message", "line", "column"}


def test_wrong_arguments(inside):
    assert 'did you mean "commit-on-red"' in inside("rules", "backtest", "comit-on-red", code=1).stderr
    assert "--since takes" in inside("rules", "backtest", "commit-on-red", "--since", "lately", code=2).stderr


@pytest.mark.slow
def test_a_snapshot_stands_in_for_the_store(inside, history, tmp_path):
    snapshot = tmp_path / "it's [a]*.parquet"
    from_store = inside("rules", "backtest", "--json").stdout
    inside("journal", "export", snapshot)
    history.unlink()

    assert inside("rules", "backtest", "--json", "--journal", snapshot).stdout == from_store
    listed = inside("events", "--json", "--since", "1m", "--run", "h#1", "--journal", snapshot).stdout
    assert [json.loads(line)["id"] for line in listed.splitlines()] == ["e3", "e4"]

    snapshot.write_bytes(snapshot.read_bytes()[:-20])
    assert "not a whole journal snapshot" in inside("events", "--journal", snapshot, code=1).stderr


def test_events_are_narrowed_by_what_a_call_did(inside, home):
    calls = [("verify", "failed", []), ("exec", "failed", ["commit", "push"]), ("exec", "ok", ["push"])]
    with open_store(home / "journal.duckdb", write=True) as db:
        store_rows(
            db, [row(START, action=action, result=result, flags=flags) for action, result, flags in calls]
        )

    (line,) = inside("events", "--flag", "push", "--result", "failed").stdout.splitlines()

    assert line == "2026-03-02 00:00:00 UTC  -  tool  exec failed [commit, push]  id=e2"
    assert 'did you mean "verify"' in inside("events", "--action", "verfy", code=2).stderr


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "cli", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)

    loaded = {line.split("|")[-1].strip().split(".")[0] for line in done.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"duckdb", "celpy", "lark", "pygit2", "mcp", "pydantic"}
