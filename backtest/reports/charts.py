"""The figures behind the HTML report's charts."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count

from backtest.results import Backtest, Fire
from harness_policy.times import DAY, HOUR, MINUTE, to_datetime, to_micros
from policy_engine.levels import Level

_MOST_BARS = 62
_MOST_GRID_LINES = 4
_BAR_WIDTHS = {MINUTE: "minute", 10 * MINUTE: "10 minutes", HOUR: "hour", 6 * HOUR: "6 hours", DAY: "day"}


@dataclass(frozen=True)
class Timeline:
    """Bars of equal length that cover a backtest's span."""

    start: int
    width: int
    bars: int

    @classmethod
    def of(cls, result: Backtest) -> "Timeline":
        since, until = to_micros(result.since), to_micros(result.until)
        for width in _BAR_WIDTHS:
            if (bars := until // width - since // width + 1) <= _MOST_BARS:
                return cls(since - since % width, width, bars)
        days = until // DAY - since // DAY + 1
        days_per_bar = -(-days // _MOST_BARS)
        return cls(since - since % DAY, days_per_bar * DAY, -(-days // days_per_bar))

    @property
    def unit(self) -> str:
        return _BAR_WIDTHS.get(self.width) or f"{self.width // DAY} days"

    def label(self, bar: int) -> str:
        """When the bar begins, as precisely as its width calls for."""
        moment = to_datetime(self.start + bar * self.width)
        if self.width < DAY:
            return f"{moment:%b} {moment.day}" + (f" {moment:%H:%M}" if moment.hour or moment.minute else "")
        return f"{moment:%b} {moment.day}" if self.width == DAY else f"{moment:%Y-%m-%d}"

    def labelled(self, most: int) -> range:
        """Evenly spaced bars; at midnights where the span has enough of them."""
        step, per_day = -(-self.bars // most), DAY // self.width
        if per_day and self.bars > 2 * per_day:
            return range(-self.start % DAY // self.width, self.bars, -(-step // per_day) * per_day)
        return range(0, self.bars, step)

    def stacks(self, fires: Iterable[Fire]) -> list[dict[Level, int]]:
        """For each bar, its fires by level, the gravest first."""
        counts = Counter(((to_micros(fire.at) - self.start) // self.width, fire.level) for fire in fires)
        return [
            {level: counts[bar, level] for level in reversed(Level) if counts[bar, level]}
            for bar in range(self.bars)
        ]


def grid_lines(tallest: int) -> range:
    """Round whole numbers from zero to at least `tallest`."""
    steps = (digit * 10**power for power in count() for digit in (1, 2, 5))
    step = next(step for step in steps if step * _MOST_GRID_LINES >= tallest)
    return range(0, max(tallest, 1) + step, step)
