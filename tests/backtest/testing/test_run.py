import pytest

from backtest.testing.files import RuleAndTests
from backtest.testing.play import run_tests
from policy_engine.rules.source import RuleText
from tests.support import rule_text

TWICE = 'event.is_error && count({"run": event.run, "is_error": true}, duration("1h")) >= 2'
FAILURES = 'defaults = { type = "tool", run = "a#1", is_error = true }'


def case(*events, head=FAILURES):
    """Its first event is on line 5."""
    return f'[[case]]\nname = "c"\n{head}\nevents = [\n' + "".join(f"  {{ {e} }},\n" for e in events) + "]\n"


def pair(tests, when=TWICE, **keys):
    rule = RuleText(path="rules/r.toml", text=rule_text(when, **keys))
    return RuleAndTests(rule=rule, tests=None if tests is None else RuleText(path="tests/r.toml", text=tests))


def result(*arguments, **keys):
    return run_tests([pair(*arguments, **keys)]).rules[0]


def test_each_mismatch_has_its_line_its_cause_and_the_aggregates():
    first = case('at = "0s", fires = true', 'at = "1m"', 'at = "2m", fires = true')
    second = case('at = "0s", type = "edge_added", fires = true', 'at = "1s"')
    found = result(first + second)
    assert found.status == "failed"
    assert [
        (each.line, each.at, each.expected, each.actual, [reading.value for reading in each.aggregates])
        for one in found.cases
        for each in one.mismatches
    ] == [
        (5, "0s", "fire", "no_match", [1]),
        (6, "1m", "no_fire", "fired", [2]),
        (7, "2m", "fire", "suppressed", [3]),
        (13, "0s", "fire", "wrong_kind", []),
    ]
    missed, _, suppressed = found.cases[0].mismatches
    assert missed.why.endswith(">= 2 was false")
    assert "the 1h cooldown of the fire at 1m" in suppressed.why


def test_cases_share_neither_windows_nor_cooldowns():
    week = TWICE.replace("1h", "7d")
    found = result(case('at = "0s"', 'at = "30d"', 'at = "30d", fires = true') * 500, week, cooldown="7d")
    assert (found.status, len(found.cases)) == ("passed", 500)


def test_events_are_normalised_as_ingest_does_and_nothing_is_derived():
    when = """event.result == "failed" && event.paths == ["a"] && event.session == "a#1" && event.id == "e1"
              && !exists({"type": "opened"}, duration("1h"))
              && !exists({"kind": "graph_event"}, duration("1h"))"""
    tests = case('at = "0s", action = "edit", path = "a", fires = true')
    assert result(tests * 2, when).status == "passed"


def test_an_event_overrides_a_default_in_either_spelling_and_takes_only_those_of_its_type():
    tests = case(
        'at = "0s"', 'at = "1s", result = "ok"', 'at = "2s", type = "mark"', 'at = "3s", fires = true'
    )
    assert result(tests).status == "passed"


def test_repeats_interleave_with_other_events_by_time():
    when = 'count_since({"type": "tool"}, {"type": "mark"}, duration("1h")) >= 3'
    events = 'at = "0s", repeat = 4, every = "1m"', 'at = "90s", type = "mark"', 'at = "4m", fires = true'
    assert result(case(*events), when).status == "passed"


def test_every_tick_that_is_not_marked_must_not_fire():
    silent = '!exists({"kind": "run_event"}, duration("30m"))'

    def ticks(*events):
        return result(case('at = "1s"', *events), silent, on="tick", target="fleet", cooldown="5m").cases[0]

    start = 'at = "0s", type = "tick", fires = true'
    assert ticks(start, 'at = "31m", type = "tick", fires = true', 'at = "35m", type = "tick"').ok
    late = ticks(start, 'at = "50m", type = "tick"')
    assert late.total_mismatches == 4
    assert [(each.line, each.at) for each in late.mismatches] == [(1, "31m"), (1, "36m"), (1, "41m")]


@pytest.mark.parametrize("start", ["2026-03-07T23:00:00Z", '"2026-03-08 01:00:00+02:00"'])
def test_start_sets_the_clock(start):
    events = 'at = "59m59s", type = "tool"', 'at = "1h", type = "tool", fires = true'
    tests = case(*events, head=f"start = {start}") + case('at = "1h"')
    assert result(tests, "now.getHours() == 0").status == "passed"


def test_an_evaluation_error_is_counted_and_named():
    found = result(case('at = "0s"', 'at = "1s", fires = true'), "1 / event.tokens > 0")
    (mismatch,) = found.cases[0].mismatches
    assert (found.eval_errors, mismatch.actual) == (2, "error")
    assert mismatch.why.startswith("1 / event.tokens gave an error")


def test_a_rule_without_tests_is_not_a_pass():
    alone = run_tests([pair(None)])
    assert (alone.ok, alone.rules[0].status, alone.rules[0].tests_path) == (False, "untested", "tests/r.toml")
    assert run_tests([pair(None), pair(case('at = "0s"'))]).ok
    assert not run_tests([pair(None, when="nonsense"), pair(case('at = "0s"'))]).ok


AT = 'at = "0s"'
FAULTS = [
    ("# nothing\n", 1, "has no case"),
    ('[case]\nname = "c"\n', 1, "[[case]]"),
    ("[[cases]]\n", 1, 'did you mean "case"'),
    ('[[case]]\nname = "c\n', 2, "not valid TOML"),
    (case(), 4, "has no events"),
    (case(AT) + case(AT, f"{AT}, fire = true"), 12, 'unknown key "fire"; did you mean "fires"'),
    (case(AT, head='defaults = { type = "tool", harnes = "h" }'), 3, 'did you mean "harness"'),
    (case(AT, head='defaults = { type = "tool", fires = true }'), 3, "cannot have a default"),
    (case(AT, head='defaults = { type = "tool", outcome = "failed" }'), 3, "it is a field of closed"),
    (case(AT, head="fires = true"), 3, 'belongs in an entry of "events"'),
    (case(AT, head="start = 2026-03-07T22:00:00"), 3, "with its offset"),
    (case(AT, head=""), 5, '"type" is missing'),
    (case(AT, 'run = "x"'), 6, 'the key "at" is missing'),
    (case("at = 5"), 5, "needs a unit"),
    (case('at = "-5m"'), 5, "is not a duration"),
    (case('at = "31d"'), 5, "at most 30 days"),
    (case(f'{AT}, fires = "yes"'), 5, "true or false"),
    (case(f'{AT}, type = "tol"'), 5, "not one of tool"),
    (case(f'{AT}, type = "tick"', head=""), 5, "no tick can fire it"),
    (case(AT, f'{AT}, tokens = "5"'), 6, '"tokens" must be a whole number'),
    (case(f'{AT}, paths = "a"'), 5, "must be a list of strings"),
    (case(f'{AT}, result = "ok", is_error = true'), 5, "conflicts"),
    (case(f'{AT}, digest = "{"x" * 1025}"'), 5, "longer than 1,024 bytes"),
    (case(f'{AT}, id = "x"', f'{AT}, id = "x"'), 6, 'the same "id"'),
    (case(f'{AT}, every = "1m"'), 5, 'add "repeat"'),
    (case(f"{AT}, repeat = 20000", AT), 1, "at most 20,000 events"),
    (case(f"{AT}, run{'.a' * 1100} = 1"), 5, "more than 32 parts"),
    (case(f"{AT}, run = " + ("{ a" + ".a" * 30 + " = ") * 40 + "1" + " }" * 40), 1, "nested too deeply"),
    (
        f'[[case]]\nname = "c"\n[[case.events]]\n{AT}\ntype = "tool"\n[[case.events]]\n{AT}\ntyp = 1\n',
        8,
        "typ",
    ),
]


def test_a_fault_in_a_test_file_is_named_with_its_line():
    report = run_tests([pair(text) for text, *_ in FAULTS])
    for found, (text, line, said) in zip(report.rules, FAULTS, strict=True):
        problem = found.test_errors[0]
        assert (found.status, problem.line, said in problem.message) == ("error", line, True), (text, problem)


def test_a_tick_must_be_on_a_whole_minute():
    found = result(case('at = "90s", type = "tick"', head=""), "true", on="tick", target="fleet")
    assert "whole minutes" in found.test_errors[0].message
