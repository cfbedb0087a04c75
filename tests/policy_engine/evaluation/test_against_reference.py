"""The engine equals a naive row-by-row evaluator."""

from dataclasses import replace
from itertools import pairwise
from random import Random

import pytest

from aggregates.journal import Span
from aggregates.schema import seen_by
from harness_policy.times import DAY, MINUTE, SECOND
from policy_engine.evaluation import candidates
from policy_engine.evaluation.holds import Hold, advance_holds
from policy_engine.evaluation.matches import find_matches
from policy_engine.evaluation.plan import Plan
from policy_engine.evaluation.replay import replay
from tests.policy_engine.reference import RandomRule, random_history
from tests.seeds import seeds
from tests.support import START, make_rule, row, store_rows

SEEDS = seeds(8)
RULES_PER_HISTORY = 10


def random_slices(random, minutes=24):
    """Adjacent slices whose edges fall on, just before and just after the rows' times."""
    grid = [START + step * 30 * SECOND + off for step in range(-1, 2 * minutes) for off in (0, 1)]
    first = random.choice([grid[0], grid[0], random.choice(grid[:40])])
    inner = random.sample([at for at in grid if at > first], random.choice([0, 1, 4]))
    edges = [first, *sorted(inner), START + minutes * MINUTE + 1]
    return [Span(start, end - 1) for start, end in pairwise(edges)]


@pytest.mark.parametrize("seed", SEEDS)
def test_fires_are_those_of_the_reference_however_the_span_is_sliced(db, seed, monkeypatch):
    if seed % 2:  # As in a large journal.
        monkeypatch.setattr(candidates, "WORTH_RULING_OUT", 1)
    random = Random(seed)
    history, fired = random_history(db, random), 0
    for _ in range(RULES_PER_HISTORY):
        expected, slices = RandomRule(random), random_slices(random)
        fires, suppressed, errors = expected.replay(history, slices[0].since, slices[-1].until)

        tally = replay(db, expected.rule, slices)

        assert [(match[0], key, list(match[2:])) for match, key in tally.fires] == [
            (event["at_us"], key, values) for event, key, values in fires
        ], expected.when
        if expected.on != "tick":
            assert [match[1] for match, _ in tally.fires] == [event["seq"] for event, _, _ in fires]
        assert (tally.suppressed, tally.errors) == (suppressed, errors), expected.when
        fired += len(fires)
    assert fired


def keyed(*found):
    return {(key, match) for each in found for key, matches in each.by_key.items() for match in matches}


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS[::2])
def test_the_query_for_a_few_rows_gives_what_the_sweep_gives(db, seed):
    random = Random(seed)
    times = [each["at_us"] for each in random_history(db, random, count=150) if each["at_us"] % MINUTE == 0]
    for number in range(2 * RULES_PER_HISTORY):
        rule, now = RandomRule(random).rule, random.choice(times)
        plan = Plan.of(rule.program)
        if number % 2:  # A window of days gets another query.
            plan = replace(plan, windows=tuple(replace(each, length=2 * DAY) for each in plan.windows))
        arguments = db, plan, rule.target, Span(now, now)
        assert find_matches(*arguments, few=True) == find_matches(*arguments), rule.program.source
        if rule.on != "tick":
            found = db.execute(f"FROM journal WHERE time_us = {now} AND {seen_by(rule.on)}")
            rows = [
                dict(zip([name for name, *_ in found.description], each, strict=True))
                for each in found.fetchall()
            ]
            assert find_matches(*arguments, True, rows) == (swept := find_matches(*arguments)), (
                rule.program.source
            )
            alone = [find_matches(*arguments, True, [own]) for own in rows]  # Each gets yet another query.
            assert keyed(*alone) == keyed(swept), rule.program.source
            assert sum(each.errors for each in alone) == swept.errors, rule.program.source


@pytest.mark.parametrize("few", [False, True])
def test_distinct_counts_zero_and_false_but_not_the_empty_string(db, few):
    fields = [
        {"exit_code": 0, "is_error": False, "tool": ""},
        {"exit_code": 2, "is_error": True, "tool": "Bash"},
        {"exit_code": 3, "is_error": True, "tool": "Bash"},
    ]
    store_rows(db, [row(START + place, **each) for place, each in enumerate(fields)])
    rule = make_rule(" && ".join(f'distinct("{name}", {{}}, duration("1h")) > 0' for name in fields[0]))

    found = find_matches(db, Plan.of(rule.program), "fleet", Span(START + 2, START + 2), few)

    assert [match[2:] for match in found.by_key["fleet"]] == [(3, 2, 1)]


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_holds_end_when_the_reference_ends_them(db, seed):
    random = Random(seed)
    history = random_history(db, random)
    for _ in range(RULES_PER_HISTORY // 2):
        expected, slices = RandomRule(random, "run_event", "hold"), random_slices(random, minutes=200)
        events = [event for event, _, _ in expected.replay(history, slices[0].since, slices[-1].until)[0]]
        holds = [Hold.of_fire(event["at_us"], event["seq"]) for event in events]

        advance_holds(db, expected.rule, holds, slices)

        ends = [expected.hold_end(history, event, slices[-1].until) for event in events]
        assert [hold.ended for hold in holds] == ends, expected.when
