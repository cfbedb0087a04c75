"""Picking shapes: the best one for any ending, then the best for the runs that are still unexplained."""

import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from backtest.mining.endings import BadEnding, RunEndings
from backtest.mining.peaks import LEAST_HITS, LEAST_RECALL, measure_peaks
from backtest.mining.shapes import MEASURES, WINDOWS, Shape
from harness_policy.store.sql import Database, run, scalar

_FALSE_ALARM_COST = 1.5
"""In hits. A shape gains nothing below a precision of 0.6."""
_HIGHEST_COUNT = 500
_MISSES_PER_ENDING = 2

_SUMS = [number for number, measure in enumerate(MEASURES) if measure.function == "sum"]

# A threshold at `level` fires on every run whose peak reaches it, and in time on those whose early peak does.
# Among near-equal shapes, `merit` prefers a wide gap under the level, few terms and a simple measure.
_BEST = f"""
    WITH runs AS (
        SELECT measure, selector, "window", any_value(weight) AS weight, max(peak) AS peak,
            max(peak) FILTER (early & $bit > 0) AS early_peak,
            run_number IN (SELECT unnest($explained::JSON::INT[])) AS explained
        FROM (SELECT *, run AS run_number FROM peaks) JOIN sample ON number = run_number
        WHERE known & $bit > 0 AND selector NOT IN (SELECT unnest($barred::JSON::INT[]))
        GROUP BY measure, selector, "window", run_number
    ), levels AS (
        SELECT measure, selector, "window", level, sum(fired) AS fired, sum(hit) AS hit, sum(new) AS new,
            count(*) FILTER (new > 0) AS seen
        FROM (
            SELECT measure, selector, "window", peak AS level, weight AS fired, 0 AS hit, 0 AS new FROM runs
            UNION ALL
            SELECT measure, selector, "window", early_peak, 0, weight, if(explained, 0, weight) FROM runs
            WHERE early_peak IS NOT NULL
        ) GROUP BY ALL
    ), scored AS (
        SELECT measure, selector, "window", level, seen, lead(level, 1, 0) OVER down AS below,
            sum(seen) OVER down AS all_seen,
            (sum(new) OVER down - {_FALSE_ALARM_COST} * sum(fired - hit) OVER down) / $total AS gain
        FROM levels
        WINDOW down AS (PARTITION BY measure, selector, "window" ORDER BY level DESC ROWS UNBOUNDED PRECEDING)
    )
    SELECT round(gain, 6), measure, selector, "window", below, level,
        round(gain + 0.03 * (level - below) / level - 0.002 * measure
            - 0.002 * ($terms::JSON::INT[])[selector + 1], 6) AS merit
    FROM scored
    WHERE seen > 0 AND all_seen >= {LEAST_HITS} AND gain >= {LEAST_RECALL}
        AND (below < {_HIGHEST_COUNT} OR measure IN {_SUMS})
    ORDER BY merit DESC, abs("window" - {len(WINDOWS) // 2}), measure, selector, "window", level LIMIT 1"""


@dataclass(frozen=True)
class Pick:
    """A shape that the search offers as an early sign of an ending."""

    ending: BadEnding
    shape: Shape
    gain: float
    """Unexplained bad runs that it catches, less the cost of its false alarms, as a share of the bad runs."""


class Search:
    """Its tables live on the cursor `db`. Answer each pick with `explain` or `reject`."""

    def __init__(
        self, db: Database, runs: Sequence[RunEndings], endings: Sequence[BadEnding], until: int
    ) -> None:
        self._db, self._endings = db, endings
        self._numbers = {each.name: number for number, each in enumerate(runs)}
        self._selectors = measure_peaks(db, runs, [ending.name for ending in endings], until)
        self.shapes: int = scalar(db, 'SELECT count(DISTINCT (measure, selector, "window")) FROM peaks')
        self._explained: set[int] = set()
        self._barred: dict[BadEnding, list[int]] = defaultdict(list)
        self._best = {ending: self._best_for(ending) for ending in endings}
        self._stale: set[BadEnding] = set()

    def pick(self) -> Pick | None:
        # Gains only fall, so a stale pick needs a new look only once it is on top.
        while top := max(filter(None, self._best.values()), key=lambda each: each.gain, default=None):
            if top.ending not in self._stale:
                return top
            self._stale.remove(top.ending)
            self._best[top.ending] = self._best_for(top.ending)
        return None

    def explain(self, runs: Collection[str]) -> None:
        """These runs count no more, for any ending: a loop stop and the failure after it need one rule."""
        self._explained |= {self._numbers[name] for name in runs}
        self._stale = set(self._endings)

    def reject(self, pick: Pick) -> None:
        barred = self._barred[pick.ending]
        barred.append(self._selectors.index(pick.shape.selector))
        self._stale.add(pick.ending)
        if len(barred) >= _MISSES_PER_ENDING:
            self._best[pick.ending] = None

    def _best_for(self, ending: BadEnding) -> Pick | None:
        values: dict[str, object] = {
            "bit": 1 << self._endings.index(ending),
            "explained": json.dumps(sorted(self._explained)),
            "barred": json.dumps(self._barred[ending]),
            "terms": json.dumps([len(selector) for selector in self._selectors]),
        }
        values["total"] = scalar(self._db, "SELECT max(total) FROM totals WHERE bit = $bit", values)
        for gain, measure, selector, window, below, level, _ in run(self._db, _BEST, values).fetchall():
            threshold = _between(below, level if measure in _SUMS else min(level, _HIGHEST_COUNT))
            shape = Shape(self._selectors[selector], MEASURES[measure], WINDOWS[window], threshold)
            return Pick(ending, shape, gain)
        return None


def _between(below: int, level: int) -> int:
    """A round number in (`below`, `level`], near the middle, to leave room for unseen runs."""
    middle = (below + level) // 2 + 1
    rounded = (round(middle, digits - len(str(middle))) for digits in range(2, 20))
    return next(each for each in rounded if below < each <= level)
