"""The rows that are listed for an aggregate are exactly those that the reference evaluator counts."""

from dataclasses import replace
from random import Random

import pytest

from aggregates.windows import AFTER_EVENTS
from backtest.explain.conditions import evaluate_at, evaluate_at_each
from backtest.explain.evidence import CountedRows, counted_at_each
from harness_policy.times import MINUTE
from tests.policy_engine.reference import ERROR, RandomRule, _selects, random_history, sees
from tests.seeds import seeds
from tests.support import START

SEEDS = seeds(2)
RULES_PER_HISTORY = 8


def subjects(history, on):
    if on == "tick":
        return [{"type": "tick", "at_us": START + n * MINUTE, "seq": AFTER_EVENTS} for n in range(24)]
    return [each for each in history if sees(on, each)]


def expected_rows(aggregate, history, event, place):
    rows = aggregate.counted(history, event, *place)
    if rows is ERROR:
        return CountedRows()
    doubled = replace(aggregate, window=2 * aggregate.window).counted(history, event, *place)
    resets = replace(aggregate, selector=aggregate.reset, reset={}).counted(history, event, *place)
    expired = [each["seq"] for each in doubled if each not in rows]
    return CountedRows(
        total=len(rows),
        seqs=[each["seq"] for each in rows],
        reset_seq=resets[-1]["seq"] if aggregate.reset and resets else None,
        expired_seq=expired[-1] if expired else None,
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_listed_rows_are_those_counted_and_give_the_evaluators_value(db, seed):
    random = Random(seed)
    history, listed = random_history(db, random), 0
    by_seq = {each["seq"]: each for each in history}
    for _ in range(RULES_PER_HISTORY):
        rule = RandomRule(random)
        program, events = rule.rule.program, subjects(history, rule.on)
        places = [(each["at_us"], each["seq"]) for each in events]

        counts, evaluations = (
            counted_at_each(db, program, places, None),
            evaluate_at_each(db, program, places),
        )

        for event, place, counted, found in zip(events, places, counts, evaluations, strict=True):
            assert counted == [expected_rows(each, history, event, place) for each in rule.aggregates], (
                rule.when
            )
            verdict, values = rule.evaluate(history, event, *place)
            assert (found.matched, found.aggregates) == (verdict, values), rule.when
            assert found.conjuncts == [holds(event, place[0], values) for _, holds in rule.conjuncts]
            assert [bool(failure) for failure in found.failures] == [
                each is ERROR for each in found.conjuncts
            ]
            for index, aggregate in enumerate(rule.aggregates):
                rows = [by_seq[seq] for seq in counted[index].seqs]
                assert aggregate.value(rows, event, *place) == found.aggregates[index], rule.when
                assert all(_selects(found.selectors[index][0], each) for each in rows)
                listed += len(rows)

        one = random.randrange(len(places))
        assert counted_at_each(db, program, [places[one]], None) == [counts[one]]
        assert evaluate_at(db, program, *places[one]) == evaluations[one]
        assert counted_at_each(db, program, places, 2) == [
            [replace(each, seqs=each.seqs[-2:]) for each in counted] for counted in counts
        ]
    assert listed
