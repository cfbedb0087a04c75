import pytest

from backtest.explain.conditions import evaluate_at, source_of
from tests.support import START, make_rule, row, store_rows


@pytest.mark.parametrize(
    ("when", "expression", "cause"),
    [
        ("1 / event.tokens > 0", "1 / event.tokens", "division by zero"),
        ('(1 / event.tokens > 0 || event.run == "") == (event.paths[3] == "")', "event.paths[3]", "index"),
        ('event.run != "" ? 1 / event.tokens > 0 : event.paths[3] == ""', "event.paths[3]", "index"),
        ('count({"path": event.paths[3]}, duration("1h")) > 0', "event.paths[3]", "index"),
        ('sum("cost_cents", {}, duration("1h")) > 0', 'sum("cost_cents", {}, duration("1h"))', "too large"),
    ],
)
def test_an_error_is_traced_to_the_part_that_nothing_absorbed(db, when, expression, cause):
    store_rows(db, [row(START, "closed", cost_cents=2**62)] * 2)

    found = evaluate_at(db, make_rule(f'event.type == "closed" && ({when})').program, START, 2)

    assert (found.matched, found.conjuncts, found.failures[0]) == (None, [True, None], None)
    assert found.failures[1].expression == expression
    assert cause in found.failures[1].cause


def test_source_loses_comments_and_line_breaks_but_nothing_inside_a_string():
    program = make_rule('(event.run) == "a  //b"  // why\n  || event.is_error').program

    assert source_of(program, program.root) == '(event.run) == "a  //b" || event.is_error'
