from random import Random

import pytest

from aggregates.journal import Span
from aggregates.windows import AFTER_EVENTS
from backtest.explain.fires import explain_event, explain_fires
from backtest.run import run_backtest
from harness_policy.times import MINUTE, to_micros
from policy_engine.rules.catalog import Entry
from policy_engine.rules.load import RuleFile
from policy_engine.rules.source import RuleText
from tests.policy_engine.reference import RandomRule, random_history, sees
from tests.seeds import some
from tests.support import START, make_rule, row, store_rows


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seed", "on"), some([(0, "run_event"), (2, "graph_event"), (3, "tick"), (4, "call"), (5, "turn_end")], 2)
)
def test_explanations_agree_with_the_backtest_from_the_same_start(db, seed, on, monkeypatch):
    monkeypatch.setattr("backtest.explain.fires._ROWS_PER_SLICE", 25)
    random = Random(seed)
    history, span = random_history(db, random), Span(START + 3 * MINUTE, START + 22 * MINUTE)
    while not (expected := RandomRule(random, on)).aggregates or not all(
        expected.replay(history, span.since, span.until)[: 2 if on in ("run_event", "tick") else 1]
    ):
        pass
    rule = expected.rule
    entry = Entry("local", RuleFile(RuleText(path="r.toml"), rule), silenced=False)
    fires = run_backtest(db, [entry], span, ()).rules[0].fires
    fired = {(to_micros(fire.at), fire.seq or AFTER_EVENTS): fire for fire in fires}
    events = {(each["at_us"], each["seq"]): each for each in history if sees(on, each)}
    if on == "tick":
        events = {(at, AFTER_EVENTS): {"type": "tick"} for at in range(span.since, span.until, MINUTE)}

    together = dict(zip(fired, explain_fires(db, entry, fires, (), 3), strict=True))

    assert [[reading.value for reading in each.aggregates] for each in together.values()] == [
        fire.aggregates for fire in fires
    ]
    places = [place for place in events if place[0] >= span.since]
    for place in {min(fired), *random.choices(places, k=5)}:
        alone = explain_event(db, entry, rule, place, [span.since], (), 3)
        matched = expected.evaluate(history, events[place], *place)[0]
        assert alone.key == expected.key(events[place])
        if place in fired:
            alone.cooldown.replayed_since = None
            assert alone == together[place]
            assert (alone.verdict, alone.fire_id) == ("fired", fired[place].id)
        else:
            assert alone.verdict == {True: "suppressed", False: "no_match", None: "error"}[matched]
        if alone.verdict == "suppressed":
            earlier = [fire.id for at, fire in fired.items() if at < place and fire.target == alone.key]
            assert alone.cooldown.started_by == earlier[-1]


def test_a_cooldown_is_traced_back_through_a_long_unbroken_chain_of_matches(db):
    """Every second match fires, so each verdict depends on where the chain began."""
    minutes = [*range(0, 150, 6), 170, 176, 180]
    store_rows(db, [row(START + minute * MINUTE, "tool", run="h#1") for minute in minutes])
    rule = make_rule('event.type == "tool"', cooldown="10m")
    entry = Entry("local", RuleFile(RuleText(path="r.toml"), rule), silenced=False)
    places = db.execute("SELECT time_us, seq FROM journal ORDER BY ALL").fetchall()[-5:]
    for since, chain in ((START, ["suppressed", "fired"]), (START + MINUTE, ["fired", "suppressed"])):
        verdicts = [explain_event(db, entry, rule, place, [since], (), 0).verdict for place in places]
        assert verdicts == [*chain, "fired", "suppressed", "fired"]
