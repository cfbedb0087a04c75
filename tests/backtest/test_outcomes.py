import pytest

from aggregates.journal import Span
from backtest import wording
from backtest.reports.markdown import render_markdown
from backtest.run import run_backtest
from cli.reports.backtest import print_backtest
from harness_policy.times import HOUR, MINUTE
from policy_engine.rules.catalog import Entry, load_together
from policy_engine.rules.source import RuleText
from tests.support import START, row, rule_text, store_rows


def backtest(db, when):
    (file,) = load_together([RuleText(path="r.toml", text=rule_text(when, cooldown="1m"))])
    result = run_backtest(db, [Entry("file", file, False)], Span(START, START + HOUR), ())
    return result, result.rules[0]


def store_run(db, name, calls, *closes):
    rows = [row(START + at * MINUTE, run=name) for at in calls]
    store_rows(db, rows + [row(START + at * MINUTE, "closed", run=name, outcome=how) for at, how in closes])


def test_runs_are_counted_once_by_how_they_ended(db):
    store_run(db, "fired-twice", [0, 5], (10, "failed"), (12, "success"))
    store_run(db, "ends-after-the-span", [50], (55, ""), (140, "failed"))
    store_run(db, "recovers", [1], (3, "success"))
    store_run(db, "open", [1])
    store_run(db, "transcript", [1], (31, ""))
    store_run(db, "only-closes", [], (4, "success"))
    store_run(db, "before-the-span", [-9], (-5, "failed"))
    store_run(db, "", [1], (2, "failed"))

    result, rule = backtest(db, "true")

    assert result.outcomes.model_dump() == {"known": {"failed": 2, "success": 2}, "unknown": 2}
    assert rule.outcomes.model_dump() == {
        "known": {"failed": 2, "success": 1},
        "unknown": 2,
        "at_close": 1,
        "median_lead_seconds": 600,
    }
    assert wording.fired_outcomes(result, rule) == (
        "Its runs: 2 failed (67% vs 50% of all runs), 1 success (33% vs 50%), 2 unknown. "
        "First fire: a median 10m before the end. "
        "On 1 more run it fired only at the close, which predicts nothing."
    )


def test_a_rule_on_the_close_predicts_nothing(db):
    store_run(db, "a", [0], (10, "failed"))

    result, rule = backtest(db, 'event.outcome == "failed"')

    assert (rule.outcomes.known, rule.outcomes.median_lead_seconds) == ({}, None)
    assert "predicts nothing" in wording.fired_outcomes(result, rule)


def test_without_any_outcome_that_is_said_once(db):
    store_run(db, "a", [0], (30, ""))

    result, rule = backtest(db, 'event.type == "tool"')

    assert wording.all_outcomes(result).startswith("No run has a known outcome")
    assert wording.fired_outcomes(result, rule) == ""


@pytest.mark.parametrize("outcome", ["", "failed"])
def test_a_report_opens_with_outcomes_only_if_some_are_known(db, capsys, outcome):
    store_run(db, "a", [0], (30, outcome))
    result, _ = backtest(db, 'event.type == "tool"')

    print_backtest(result)

    for text in (capsys.readouterr().out, render_markdown(result)):
        assert ("All runs: " in text, "No run has" in text) == (bool(outcome), False)
