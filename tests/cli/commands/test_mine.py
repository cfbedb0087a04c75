import json

import pytest
from typer.testing import CliRunner

from cli.app import app
from tests.backtest.mining.fleets import SIGNS, fleet
from tests.support import write_events


def harness(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


@pytest.mark.slow
def test_mined_rules_are_measured_as_a_backtest_fires_and_are_stored_once(tmp_path):
    events = fleet(1, [("failed", SIGNS["denials"])], 90, 0.3, lambda _: 5)
    harness("ingest", write_events(tmp_path / "fleet.jsonl", events))

    (rule,) = json.loads(harness("rules", "mine", "--dry-run", "--json").stdout)
    assert rule["when"] in rule["file_text"] and not rule["stored"]
    file = tmp_path / f"{rule['rule']}.toml"
    file.write_text(rule["file_text"])
    fires = json.loads(harness("rules", "backtest", file, "--json").stdout)["rules"][0]["fires"]
    later = {each["run"]: each["outcome"] for each in events if each["type"] == "closed"}
    later = dict(list(later.items())[60:])
    fired = {fire["target"] for fire in fires} & later.keys()
    failed = {run for run, outcome in later.items() if outcome == "failed"}
    assert rule["precision"] == len(fired & failed) / len(fired) >= 0.9
    assert rule["recall"] == len(fired & failed) / len(failed) >= 0.9

    assert "denied-calls-before-failure (stored)" in harness("rules", "mine").stdout
    harness("rules", "proposals", rule["rule"], "--discard")
    assert "was stored before, and is discarded" in harness("rules", "mine").stdout
    assert len(json.loads(harness("rules", "proposals", "--all", "--json").stdout)) == 1


def test_an_empty_result_says_why_beside_its_json():
    result = harness("rules", "mine", "--json")
    assert json.loads(result.stdout) == []
    assert "No run began" in result.stderr
