"""Tuning a rule through the real command."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness_policy.errors import RefusedError
from harness_policy.store.database import open_store
from harness_policy.times import MINUTE
from policy_engine.rules.source import RuleText
from policy_service.api.rules import BacktestRequest
from policy_service.rpc.connect import connect
from tests.support import START, row, store_rows, write_rule

AT_LEAST = 'count({"run": event.run}, duration("1h")) >= '


@pytest.fixture(autouse=True)
def history(home):
    rows = [row(START + at * MINUTE, run="h#1", id=f"it's $x\t{at}" + "y" * 200) for at in range(4)]
    with open_store(home / "journal.duckdb", write=True) as db:
        store_rows(db, rows)
    write_rule(home / "rules", AT_LEAST + "3")


@pytest.mark.slow
def test_suggested_commands_work_as_printed(inside, tmp_path):
    draft = write_rule(tmp_path / "my drafts", AT_LEAST + "2")

    printed = inside("rules", "backtest", draft, "--against", "r", "--sweep", "--since", "2m").stdout

    assert "1 fire gained, 1 lost, 0 kept" in printed
    assert ["2", "1", "1", "now"] in [line.split() for line in printed.splitlines()]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    commands = [line for line in printed.splitlines() if line.startswith("  harness ")]
    assert len(commands) == 2
    for command, fired in zip(commands, (True, False), strict=True):
        assert command.endswith("--since 2m")
        explained = subprocess.check_output(
            ["bash", "-c", f"{command} --json"], env={**os.environ, "PATH": path}
        )
        assert bool(json.loads(explained)["fire_id"]) is fired


def test_a_comparison_with_a_renamed_copy_is_written_to_a_file(inside, tmp_path):
    old = write_rule(tmp_path, AT_LEAST + "3", cooldown="1m").rename(tmp_path / "r.old.toml")
    output = tmp_path / "report.json"

    assert not inside("rules", "backtest", "r", "--against", old, "--json", "--output", output).stdout

    (rule,) = json.loads(output.read_text())["rules"]
    assert (rule["gained"], [fire["seq"] for fire in rule["lost"]], rule["kept"]) == ([], [4], 1)
    assert (rule["against"]["source"], rule["against"]["cooldown"]) == ("file", "1m")


def test_wrong_arguments(inside, tmp_path):
    assert "compares one rule" in inside("rules", "backtest", "--against", "r", code=2).stderr
    assert "cannot be written" in inside("rules", "backtest", "r", "--output", tmp_path, code=1).stderr


@pytest.mark.parametrize(
    ("baselines", "message"),
    [
        ({"r": RuleText(path="old.toml", text="name = ")}, "does not load: old.toml:1:"),
        ({"r": "comit-on-red"}, 'did you mean "commit-on-red"'),
        ({"other": "r"}, "not among the rules"),
    ],
)
def test_a_baseline_that_cannot_be_used_is_refused(baselines, message):
    with pytest.raises(RefusedError, match=message):
        connect().rules.backtest(BacktestRequest(names=["r"], baselines=baselines))
