import json

import pytest

from cli.demo.backtest import run_demo

pytestmark = pytest.mark.system


@pytest.fixture(scope="module")
def demo():
    return run_demo()[0]


def test_each_starter_rule_fires_during_the_incident_planted_for_it(demo):
    fires = {rule.rule: rule.fires for rule in demo.backtest.rules}
    assert sorted(name for incident in demo.incidents for name in incident.rules) == sorted(fires)
    for incident in demo.incidents:
        for name in incident.rules:
            assert any(incident.since <= fire.at <= incident.until for fire in fires[name]), name


def test_routine_work_fires_only_now_and_then(demo):
    assert sum(len(rule.fires) for rule in demo.backtest.rules) < demo.events / 400


def test_only_the_enforced_rules_act(demo):
    acting = {
        rule.rule
        for rule in demo.backtest.rules
        for fire in rule.fires
        if fire.level in ("deny", "hold", "stop")
    }
    assert acting == set(demo.enforced)


def test_the_command_gives_the_same_fires_and_leaves_the_users_home_alone(demo, harness, home, tmp_path):
    (home / "policy.toml").write_text("not TOML")
    (home / "journal.duckdb").write_text("not a store")
    (home / "rules").mkdir()
    (home / "rules" / "mine.toml").write_text("not a rule")
    before = sorted(home.parent.rglob("*"))
    done = harness("demo", "--json", "--output", tmp_path / "demo.html")
    assert json.loads(done.stdout) == demo.model_dump(mode="json")
    assert done.stderr == ""
    page = (tmp_path / "demo.html").read_text(encoding="utf-8")
    assert page.count('class="fire"') == sum(len(rule.fires) for rule in demo.backtest.rules)
    assert sorted(home.parent.rglob("*")) == before


def test_the_report_says_that_it_is_synthetic_and_ends_with_what_to_try(demo, harness, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    report = harness("demo").stdout
    (page,) = tmp_path.iterdir()
    assert page.as_uri() in report
    assert "synthetic fleet" in page.read_text(encoding="utf-8")
    assert report.startswith("A synthetic fleet: 37,495 events")
    assert all(incident.name in report for incident in demo.incidents)
    assert [line.split("#")[0].strip() for line in report.splitlines()[-2:]] == [
        "harness ingest",
        "harness rules backtest",
    ]
