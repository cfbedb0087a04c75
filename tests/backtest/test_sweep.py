from random import Random

import pytest

from aggregates.journal import Span
from backtest.sweep import describe_sweep, neighbours, variants_to_try
from harness_policy.times import DAY, MINUTE
from policy_engine.evaluation.replay import replay
from policy_engine.evaluation.thresholds import find_thresholds
from tests.policy_engine.evaluation.test_against_reference import random_slices
from tests.policy_engine.reference import RandomRule, random_history
from tests.seeds import seeds
from tests.support import START, make_rule, row, store_rows

COUNT = 'count({"run": event.run}, duration("1h"))'


@pytest.mark.parametrize(
    ("when", "values"),
    [
        ("N >= 1", [2, 3, 4, 5]),
        ("1 <= N", [2, 3, 4, 5]),
        ("N > 1", [0, 2, 3, 4]),
        ("N == 0", [1, 2, 3, 4]),
        ("N >= 10", [8, 9, 11, 12]),
        ("N >= 15", [11, 13, 17, 19]),
        ("N >= 137", [87, 112, 162, 187]),
        ("N >= 150", [100, 125, 175, 200]),
        ("N > 1000000", [500_000, 750_000, 1_250_000, 1_500_000]),
        ("N - 5 > -1", [-3, -2, 0, 1]),
        ("double(N) / 10.0 > 0.5", [0.3, 0.4, 0.6, 0.7]),
        ("N < 9223372036854775807", [2**63 - 1 - n * 10**18 for n in (8, 6, 4, 2)]),
    ],
)
def test_neighbours_are_even_and_near(when, values):
    (threshold,) = find_thresholds(make_rule(when.replace("N", COUNT)).program)
    assert neighbours(threshold) == values


@pytest.mark.parametrize("when", ["event.tokens > 3", "N > event.tokens", "N > N"])
def test_other_comparisons_are_no_thresholds(when):
    assert find_thresholds(make_rule(when.replace("N", COUNT)).program) == []


def check_against_rewritten_rules(db, when, slices, **keys):
    """Returns the sweeps. Each point must equal a replay of the rule with that value in its text."""
    rule = make_rule(when, **keys)
    variants = variants_to_try(rule.program)
    tally, plain = replay(db, rule, slices, variants), replay(db, rule, slices)
    assert (tally.fires, tally.suppressed, tally.errors) == (plain.fires, plain.suppressed, plain.errors)
    sweeps = describe_sweep(rule.program, variants, tally)
    for threshold, sweep in zip(find_thresholds(rule.program), sweeps, strict=True):
        assert len({point.value for point in sweep.points}) == 5
        for point in sweep.points:
            text = f"{when[: threshold.literal.start]}{point.value}{when[threshold.literal.end :]}"
            fires = (plain if text == when else replay(db, make_rule(text, **keys), slices)).fires
            assert (point.fires, point.targets) == (len(fires), len({key for _, key in fires if key})), text
    return sweeps


@pytest.mark.slow
@pytest.mark.parametrize("seed", seeds(2))
def test_each_point_is_a_backtest_of_the_rule_with_that_value(db, seed):
    random, sweeps = Random(seed), []
    random_history(db, random)
    while len(sweeps) < 4:
        made = RandomRule(random)
        sweeps += check_against_rewritten_rules(db, made.when, random_slices(random), **made.keys)


@pytest.mark.parametrize(
    "when",
    [
        "N >= 6",  # a floor that would rule out the runs which only lower values fire on
        "!(3 > N) && event.tokens < 3",
        "N >= 3 && N != 3",
        "[N == 4].exists(x, x)",
        "event.tokens == 0 ? N * 2 > 8 : false",
    ],
)
def test_a_threshold_moves_alone_wherever_it_stands(db, when):
    store_rows(db, [row(START + at * MINUTE, run=f"h#{size}") for size in range(9) for at in range(size)])

    sweeps = check_against_rewritten_rules(
        db, when.replace("N", COUNT), [Span(START, START + DAY)], cooldown="2m"
    )

    assert len(sweeps) == when.count("N")
    assert all(len({point.fires for point in sweep.points}) > 1 for sweep in sweeps)
