import pytest

from aggregates.journal import Span
from harness_policy.errors import UsageError
from harness_policy.times import DAY, HOUR
from policy_service.runtime.period import logged_bounds, stored_span
from tests.support import START, row, store_rows

END = START + 40 * DAY


@pytest.mark.parametrize(
    ("since", "until", "span"),
    [
        ("30d", None, Span(END - 30 * DAY, END)),
        ("90d", None, Span(START, END)),
        ("all", None, Span(START, END)),
        ("0001-01-01", "9999-12-31", Span(START, END)),
        ("1d", "9999-12-31", Span(END - DAY, END)),
        ("2026-03-01", "2026-04-12", Span(START - DAY, END + 2 * DAY - 1)),
        ("1h", "2026-03-03 00:00", Span(START + 23 * HOUR, START + DAY)),
        ("2026-03-03", "2026-03-03", Span(START + DAY, START + 2 * DAY - 1)),
        ("2026-03-02 02:00+02:00", "2026-03-02t01:00:00z", Span(START, START + HOUR)),
        ("2026-03-02 00:00 UTC", "2026-03-02 01:00:00 UTC", Span(START, START + HOUR)),
        ("2026-03-03 utc", "2026-03-03 UTC", Span(START + DAY, START + 2 * DAY - 1)),
        ("1h", "now", Span(END + 99 * DAY - HOUR, END + 99 * DAY)),
    ],
)
def test_spans(db, since, until, span):
    store_rows(db, [row(START), row(END)])
    assert stored_span(db, since, until, now=END + 99 * DAY) == span


@pytest.mark.parametrize(
    ("since", "until"), [("30", None), ("01/02/2026", None), ("2026-03-09", "2026-03-03"), ("all", "1d")]
)
def test_wrong_spans(db, since, until):
    with pytest.raises(UsageError):
        stored_span(db, since, until, now=END)
    with pytest.raises(UsageError):
        logged_bounds(since, until, now=END)


@pytest.mark.parametrize(
    ("since", "until", "bounds"),
    [
        ("all", None, (0, None)),
        ("1h", None, (END - HOUR, None)),
        ("1h", "2026-03-03 00:00", (START + 23 * HOUR, START + DAY)),
        ("2026-03-03", "2026-03-03", (START + DAY, START + 2 * DAY - 1)),
    ],
)
def test_bounds_of_the_fire_log(since, until, bounds):
    assert logged_bounds(since, until, now=END) == bounds
