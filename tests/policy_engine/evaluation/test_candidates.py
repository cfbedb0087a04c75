"""Narrowing gives what the plain query gives."""

from random import Random

import pytest

from aggregates.journal import Span
from aggregates.windows import may_reach
from harness_policy.store.sql import scalar
from harness_policy.times import HOUR, SECOND
from policy_engine.evaluation import candidates
from policy_engine.evaluation.matches import find_matches
from policy_engine.evaluation.plan import Plan
from policy_engine.evaluation.replay import RuleTally, VariantTally, replay
from policy_engine.evaluation.thresholds import Variant, find_thresholds
from tests.support import START, make_rule, row, store_rows

SPAN = Span(START + 90 * SECOND, START + HOUR)
COUNT = 'count({"run": event.run}, duration("2m"))'
SUM = 'sum("tokens", {"run": event.run}, duration("3m"))'
DISTINCT = 'distinct("run", {"path": event.path, "is_error": true}, duration("1m"))'
STREAK = 'count_since({"is_error": event.is_error}, {"digest": "x"}, duration("100s"))'


@pytest.fixture
def busy(db):
    random = Random(1)
    times = sorted(random.randrange(HOUR // SECOND) * SECOND for _ in range(600))
    rows = [
        row(
            START + time,
            run=f"a#{random.randrange(3)}",
            tokens=random.randrange(-20, 60),
            is_error=random.random() < 0.3,
            digest=random.choice("xyyyyyyyyyyy"),
            path=(paths := random.choices("pqr", k=2))[0],
            paths=paths,
        )
        for time in times
    ]
    store_rows(db, rows)
    return db


@pytest.mark.slow
@pytest.mark.parametrize(
    "when",
    [
        f"{COUNT} >= 12",
        f"{COUNT} == 11 && {DISTINCT} > 1",
        f"{SUM} > 330",
        f"event.is_error && {DISTINCT} >= 3 || {STREAK} >= 12",
        f"{COUNT} >= 13 || !({SUM} >= 40)",
        f"10 / event.tokens > 0 && ({COUNT} > 9 ? {DISTINCT} >= 2 : event.is_error)",
        f'count({{"path": event.paths[event.tokens]}}, duration("1m")) >= 8 && {COUNT} >= 5',
        'count({"path": event.path}, duration("1m")) >= 11',
    ],
)
def test_fires_errors_and_variants_are_those_of_the_plain_query(busy, monkeypatch, when):
    monkeypatch.setattr(candidates, "WORTH_RULING_OUT", 1)
    monkeypatch.setattr(candidates, "MOST_AT_ONCE", 350)
    rule = make_rule(when, cooldown="1m")
    variants = [Variant(each, each.value - 1) for each in find_thresholds(rule.program)]
    plain = RuleTally(rule.fire_cooldown, scope=rule.target, variants=[VariantTally() for _ in variants])
    plain.add(find_matches(busy, Plan.of(rule.program, variants), rule.target, SPAN))

    assert replay(busy, rule, [SPAN], variants) == plain
    assert plain.fires


@pytest.mark.parametrize(("call", "least"), [(COUNT, 12), (SUM, 450), (DISTINCT, 3), (STREAK, 17)])
def test_the_rough_count_rules_out_some_rows_and_keeps_others(busy, call, least):
    plan = Plan.of(make_rule(f"{call} >= {least}").program)
    query = f"SELECT count(*) FROM journal e WHERE {may_reach(plan.windows[0], least, SPAN)}"

    assert 0 < scalar(busy, query, plan.values) < 500
