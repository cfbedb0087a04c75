from datetime import timedelta

import pytest

from aggregates.journal import Span
from backtest.run import run_backtest
from harness_policy.errors import RefusedError
from harness_policy.times import DAY, HOUR, MINUTE
from policy_engine.rules.catalog import Entry
from policy_engine.rules.load import load_rule
from policy_engine.rules.source import RuleText
from tests.support import START, row, rule_text, store_rows

TWICE = (
    'event.outcome == "failed" && count({"harness": event.harness, "outcome": "failed"}, duration("1h")) >= 2'
)


def backtest(db, when, span=None, enforce=(), **keys):
    entry = Entry("file", load_rule(RuleText(path="r.toml", text=rule_text(when, **keys))), silenced=False)
    return run_backtest(db, [entry], span or Span(START, START + DAY), enforce).rules[0]


def failures(db, *minutes, harness="h"):
    store_rows(db, [row(START + at * MINUTE, "closed", harness=harness, outcome="failed") for at in minutes])


def test_windows_look_back_before_the_span_and_cooldowns_do_not(db):
    failures(db, 0, 10, 20)

    result = backtest(db, TWICE, Span(START + 15 * MINUTE, START + HOUR), target="harness")

    assert [(fire.event_id, fire.aggregates) for fire in result.fires] == [("e3", [3])]
    assert (result.rows, result.suppressed) == (1, 0)


def test_a_hold_ends_a_cooldown_after_its_evidence_ages_out(db):
    failures(db, 0, 10)

    for enforce, level in (((), "notify"), (("r",), "hold")):
        (fire,) = backtest(db, TWICE, enforce=enforce, level="hold", target="harness", cooldown="30m").fires
        assert fire.level == level
        assert fire.hold.until - fire.hold.since == timedelta(minutes=50 + 30)


def test_a_hold_without_an_aggregate_stands_and_a_fire_without_a_key_holds_nothing(db):
    failures(db, 0)
    failures(db, 1, harness="")

    keyed, keyless = backtest(db, 'event.outcome == "failed"', level="stop", target="harness").fires

    assert keyed.hold.until is None
    assert (keyless.target, keyless.hold) == ("", None)


def test_a_tick_sees_the_events_of_its_instant(db):
    failures(db, 5)

    result = backtest(db, 'exists({"kind": "run_event"}, duration("1m"))', on="tick", target="fleet")

    assert [(fire.event_id, fire.seq, fire.target) for fire in result.fires] == [
        ("tick:2026-03-02T00:05:00Z", 0, "fleet")
    ]
    assert result.rows == 24 * 60 + 1


def test_errors_are_counted_and_one_is_explained(db):
    store_rows(db, [row(START, tokens=0), row(START + 1, tokens=5), row(START + 2, tokens=0)])

    result = backtest(db, "event.tokens + 1 > 0 && 10 / event.tokens == 2")

    assert ([fire.event_id for fire in result.fires], result.eval_errors) == (["e2"], 2)
    assert (result.error_example.event_id, result.error_example.expression) == ("e1", "10 / event.tokens")
    assert "zero" in result.error_example.cause


def test_a_silent_rule_says_what_the_journal_lacks(db):
    store_rows(db, [row(START), row(START + 1, "closed")])

    assert "outcome" in backtest(db, TWICE).missing.events
    assert backtest(db, 'event.type == "loop_stopped"').missing.events == "loop_stopped events"
    assert "cost_cents" in backtest(db, 'sum("cost_cents", {}, duration("1d")) > 5').missing.events
    assert backtest(db, 'event.type == "attempt"').missing is None
    assert backtest(db, 'event.type == "collision_started"').missing is None
    assert backtest(db, 'event.tool == "Never"').missing is None


def test_fires_keep_their_events_across_batches_and_the_limit_is_on_all_rules_together(db, monkeypatch):
    failures(db, 0, 10, 20, 30, 40)
    texts = {
        name: rule_text(when, name=name, target="harness", cooldown="1m")
        for name, when in (("loud", "true"), ("quieter", TWICE))
    }
    entries = [Entry("file", load_rule(RuleText(path=f"{n}.toml", text=t)), False) for n, t in texts.items()]
    monkeypatch.setattr("backtest.fires._EVENTS_AT_ONCE", 2)

    monkeypatch.setattr("backtest.run.MAX_FIRES", 9)
    loud, _ = run_backtest(db, entries, Span(START, START + DAY), ()).rules
    assert [fire.event_id for fire in loud.fires] == ["e1", "e2", "e3", "e4", "e5"]
    monkeypatch.setattr("backtest.run.MAX_FIRES", 8)
    with pytest.raises(RefusedError, match='at most 8 fires, and this has more, 5 of them by "loud"'):
        run_backtest(db, entries, Span(START, START + DAY), ())
