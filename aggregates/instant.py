"""The aggregates at a few subjects of one instant, as live rows are.

It gives the values of `windows.with_aggregates` by joining instead of sorting. That would be quadratic for
many subjects, but for a few its plan is far smaller, and planning is most of what a small query costs.
"""

from collections.abc import Sequence

from aggregates.journal import Span
from aggregates.schema import ENTRY_KEYS
from aggregates.times import DAY
from aggregates.windows import Term, Window, position, selected_rows

MOST_SUBJECTS = 100

_TOTALS = {
    "count": "coalesce(sum(r.amount), 0)::BIGINT",
    "sum": "TRY_CAST(coalesce(sum(r.amount), 0) AS BIGINT)",
    "exists": "count(r.seq) > 0",
    "distinct": "count(DISTINCT nullif(r.value::VARCHAR, ''))",
    "count_since": "count(r.seq)",
}


def with_aggregates_at(subjects: str, windows: Sequence[Window], now: int) -> str:
    """`subjects` is as for `with_aggregates`, with `now` as every row's time."""
    asking = subjects
    for index, window in enumerate(windows):
        rows, joins = _rows(window.selector, window.field, window.length, now, _asked_for(window, asking))
        if window.reset:
            resets, follows = _rows(window.reset, None, window.length, now)
            subjects = f"""SELECT e.*, max(r.place) AS reset{index} FROM ({subjects}) e
                           LEFT JOIN ({_placed(resets, now)}) r ON {follows} GROUP BY ALL"""
            rows, joins = _placed(rows, now), f"{joins} AND r.place > coalesce(e.reset{index}, 0)"
        else:
            rows = _totalled(rows, window, now)
        computed = [term.value for term in (*window.selector, *window.reset) if not term.is_literal]
        sound = " AND ".join(f"({value}) IS NOT NULL" for value in computed) or "true"
        subjects = f"""SELECT e.*, if(bool_and({sound}), {_TOTALS[window.function]}, NULL) AS a{index}
                       FROM ({subjects}) e LEFT JOIN ({rows}) r ON {joins} GROUP BY ALL"""
    return subjects


def _asked_for(window: Window, subjects: str) -> list[str]:
    """Conditions that drop the rows of other keys early. Only a long window repays planning them."""
    return [
        f'"{term.key}" IN (SELECT {term.value} FROM ({subjects}) e)'
        for term in window.selector
        if window.length > DAY and not term.is_literal and term.key not in ENTRY_KEYS
    ]


def _rows(
    selector: Sequence[Term], field: str | None, length: int, now: int, also: Sequence[str] = ()
) -> tuple[str, str]:
    """The selected rows, and the condition on which a row `r` counts for a subject `e`."""
    computed = {f"k{index}": term for index, term in enumerate(selector) if not term.is_literal}
    wanted = {name: term.key for name, term in computed.items()} | ({"value": field} if field else {})
    joins = ["r.seq <= e.seq", *(f"r.{name} = {term.value}" for name, term in computed.items())]
    return selected_rows(selector, wanted, length, Span(now, now), also), " AND ".join(joins)


def _order(now: int) -> str:
    """Earlier rows come before every subject, whatever their seq."""
    return f"if(time_us < {now}, 0, seq) AS seq"


def _placed(rows: str, now: int) -> str:
    return f"SELECT * EXCLUDE (seq), {_order(now)}, {position()} AS place FROM ({rows})"


def _totalled(rows: str, window: Window, now: int) -> str:
    """One row for all the earlier rows of a key, or for `distinct` of a key and value."""
    summed = window.function == "sum"
    ordered = f"SELECT * EXCLUDE (time_us, seq), {_order(now)} FROM ({rows})"
    kept = "* EXCLUDE (value)" if summed else "*"
    return f"SELECT {kept}, {'sum(value)' if summed else 'count(*)'} AS amount FROM ({ordered}) GROUP BY ALL"
