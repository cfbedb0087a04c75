from types import SimpleNamespace

import pytest

from backtest.reports.charts import Timeline, grid_lines
from harness_policy.times import DAY, HOUR, to_datetime
from tests.support import START


@pytest.mark.parametrize(
    ("length", "unit", "first_label"),
    [
        (0, "minute", "Mar 2 07:00"),
        (5 * HOUR, "10 minutes", "Mar 2 07:00"),
        (DAY, "hour", "Mar 2 07:00"),
        (7 * DAY, "6 hours", "Mar 3"),
        (30 * DAY, "day", "Mar 2"),
        (400 * DAY, "7 days", "2026-03-02"),
    ],
)
def test_the_bars_hold_both_ends_of_the_span(length, unit, first_label):
    since, until = to_datetime(START + 7 * HOUR), to_datetime(START + 7 * HOUR + length)
    timeline = Timeline.of(SimpleNamespace(since=since, until=until))
    stacks = timeline.stacks(
        [SimpleNamespace(at=since, level="notify"), SimpleNamespace(at=until, level="stop")]
    )
    assert (stacks[0]["notify"], stacks[-1]["stop"]) == (1, 1)
    assert timeline.unit == unit
    assert timeline.label(timeline.labelled(8)[0]) == first_label
    assert len(timeline.labelled(8)) <= 8


@pytest.mark.parametrize(
    ("tallest", "lines"),
    [(0, [0, 1]), (3, [0, 1, 2, 3]), (5, [0, 2, 4, 6]), (20, [0, 5, 10, 15, 20]), (901, [0, 500, 1000])],
)
def test_grid_lines_are_round_and_start_at_zero(tallest, lines):
    assert list(grid_lines(tallest)) == lines
