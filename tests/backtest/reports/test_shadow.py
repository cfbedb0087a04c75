import json

import pytest

from backtest.reports.review import render_shadow
from backtest.shadow import Shadow, ShadowFire, ShadowRule
from harness_policy.times import to_datetime
from policy_service.api.live import UnjudgedRequest
from tests.policy_service.runtime.running import running
from tests.policy_service.workflows.remotes import Checkout, configure, sync_only
from tests.support import START, rule_text

AT = to_datetime(START)


def shadow(rules, text):
    """Only the last rule is over the limit."""
    fire = ShadowFire(id="i", at=AT, target=text, message=text, verdict=None)
    same = {"source": "ops", "hash": "0", "declared_level": "notify", "level": "notify", "active_at": AT}
    same |= {"served_seconds": 60, "fires": 30, "fires_per_day": None, "useful": 0, "noise": 0}
    same |= {"backtest_fires": 1, "backtest_fires_per_day": 0.001, "latest": [fire] * 20}
    return Shadow(
        ok=False,
        public=False,
        max_fires_per_day=2,
        backtest_since=AT,
        backtest_until=AT,
        rules=[ShadowRule(rule=f"r{n}", over_limit=n == rules - 1, **same) for n in range(rules)],
    )


def test_foreign_text_stays_in_its_cell():
    text = render_shadow(shadow(1, "a|b\n# c"))
    assert text.count("| 2026-03-02 00:00:00 | `a\\|b\\n# c` |  | `a\\|b\\n# c` |\n") == 20
    assert "the latest 20 of 30 fires" in text


@pytest.mark.slow
def test_a_large_report_fits_and_keeps_the_failing_rule():
    text = render_shadow(shadow(300, "x" * 500), 5_000)
    assert len(text) < 5_000 and "`r299` is above the limit" in text and "more rules are" in text


@pytest.mark.slow
def test_a_rule_on_calls_is_reported_with_its_commands_and_refuses_nothing(home, tmp_path, inside):
    rule = rule_text('invokes("terraform apply")', "applies", on="call", level="deny")
    Checkout(tmp_path / "ops").commit({"rules/applies.toml": rule})
    configure(home, {"enforce": ["applies"]}, ops=tmp_path / "ops")
    sync_only(home)
    with running(home) as live:
        for verb in ("plan", "apply", "apply"):
            live.send("call", tool="Bash", commands=["cd infra", f"terraform {verb}"])
        (waiting,) = live.api.live.unjudged(UnjudgedRequest(commands="if_allowed")).rules
    assert [(fire.action, fire.details.commands) for fire in waiting.latest] == [
        ("none", ["terraform apply"])
    ] * 2
    (listed,) = json.loads(inside("rules", "shadow", "--json").stdout)["rules"]
    assert (listed["level"], listed["fires"], listed["backtest_fires"]) == ("deny", 2, 2)
    assert "terraform apply" in inside("rules", "shadow", "--private").stdout
    assert "terraform apply" not in inside("rules", "shadow", "--format", "markdown").stdout
