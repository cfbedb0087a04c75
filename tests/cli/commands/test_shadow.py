import json
import shutil

import pytest

from harness_policy.store.database import open_store
from harness_policy.times import DAY
from policy_service.config.home import Home
from tests.docs.examples import run
from tests.policy_service.shadowing import serve_shadow
from tests.review import SECRETS


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shadow")
    serve_shadow(folder, tmp_path_factory.mktemp("ops") / "ops")
    return folder


@pytest.fixture(autouse=True)
def copied(recorded, home, monkeypatch):
    shutil.copytree(recorded, home, dirs_exist_ok=True)
    monkeypatch.delenv("GITEA_ACTIONS", raising=False)


def noisy(*options, code=0):
    ended, printed = run("rules", "shadow", "--json", *options)
    assert ended == code, printed
    return {rule["rule"]: rule for rule in json.loads(printed)["rules"]}["noisy"]


@pytest.mark.slow
def test_fires_in_shadow_do_nothing_and_are_counted_with_their_verdicts():
    fires = json.loads(run("rules", "fires", "--rule", "noisy", "--json")[1])
    assert [(fire["mode"], fire["action"]) for fire in fires] == [("shadow", "none")] * 3
    assert run("rules", "holds")[1] == "Nothing is held.\n"
    assert run("rules", "verdict", fires[0]["id"], "noise")[0] == 0
    expected = {"fires": 3, "backtest_fires": 3, "noise": 1, "useful": 0, "served_seconds": 123}
    assert noisy().items() >= (expected | {"fires_per_day": None, "level": "stop"}).items()
    assert fires[1]["id"] in run("rules", "shadow")[1]
    assert "shadow: the fire was logged, and nothing was done" in run("rules", "explain", fires[0]["id"])[1]


@pytest.mark.slow
def test_the_gate_counts_at_least_a_day(home):
    assert not noisy("--max-fires-per-day", "3")["over_limit"]
    assert noisy("--max-fires-per-day", "2.9", code=1)["over_limit"]
    with open_store(Home.at(home).store, write=True) as db:
        db.execute("UPDATE rule_versions SET served_us = ?", [2 * DAY])
    assert noisy("--max-fires-per-day", "1.5")["fires_per_day"] == 1.5
    assert noisy("--max-fires-per-day", "1.4", code=1)["over_limit"]


def test_a_job_gets_an_annotation_and_a_summary_without_the_fleets_names(tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary := tmp_path / "summary.md"))
    code, printed = run("rules", "shadow", "--max-fires-per-day", "2")
    assert code == 1 and "::error title=shadow::noisy is above the limit, with 3 fires" in printed
    assert summary.read_text().startswith("## Shadow: failed, 1 of 2 rules above the limit of 2 a day\n")
    everything = printed + summary.read_text() + run("rules", "shadow", "--json")[1]
    assert [name for name in SECRETS if name in everything] == []
    assert "zebra/wombat" in run("rules", "shadow", "--format", "markdown", "--private")[1]


def test_the_list_shows_the_starter_that_acts_meanwhile():
    rules = {each["rule"]: each for each in json.loads(run("rules", "list", "--json")[1])}
    replacing = rules["edit-conflict"]
    assert (replacing["mode"], bool(replacing["shadow_until"])) == ("shadow", True)
    assert [(each["source"], each["mode"]) for each in replacing["meanwhile"]] == [("starter", "active")]
    assert rules["noisy"]["last_fire"] == "2026-03-02T00:00:03Z"
    printed = run("rules", "list")[1]
    assert "  meanwhile" in printed and "noisy is in shadow: its fires are only logged until" in printed
