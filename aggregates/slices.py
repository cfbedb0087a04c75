"""Cutting a span of the journal into slices that fit in memory."""

from aggregates.journal import Span
from aggregates.sql import Database, run
from aggregates.times import DAY, MINUTE

ROWS_PER_SLICE = 1_000_000
_LONGEST_SLICE = 365 * DAY
"""Bounds the ticks in a slice, however few rows it has."""


def cut(db: Database, span: Span, rows_per_slice: int = ROWS_PER_SLICE) -> list[Span]:
    """Adjacent slices that cover `span`, each with about `rows_per_slice` rows, cut at whole minutes."""
    crowded = run(
        db,
        f"""WITH minutes AS (
                SELECT time_us // {MINUTE} AS minute, count(*) AS rows FROM journal
                WHERE time_us BETWEEN $since AND $until GROUP BY ALL
            )
            SELECT min(minute) * {MINUTE} FROM (
                SELECT minute, (sum(rows) OVER (ORDER BY minute) - rows) // $rows AS slice FROM minutes
            ) WHERE slice > 0 GROUP BY slice""",
        {"since": span.since, "until": span.until, "rows": rows_per_slice},
    ).fetchall()
    starts = sorted({*range(span.since, span.until + 1, _LONGEST_SLICE), *(start for (start,) in crowded)})
    return [Span(start, end - 1) for start, end in zip(starts, [*starts[1:], span.until + 1], strict=True)]
