"""An optimisation: the windows of a single subject, which a live fire or a hook's call nearly always is.

It gives the values of `windows.with_aggregates_at` with no join. The subject's keys are constants, so they
reach the scan, and windows of one length share that. Planning is most of what so small a query costs.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from aggregates.schema import ENTRY_KEYS, FIELDS
from aggregates.windows import Term, Window, condition, position

_COLUMN = re.compile(r'e\."(\w+)"')


def has_plain_keys(windows: Iterable[Window]) -> bool:
    """Whether each term is a literal or a field. A function of a constant may fail as its query is bound."""
    terms = (term for window in windows for term in (*window.selector, *window.reset))
    return all(term.is_literal or (term.key != "kind" and _COLUMN.fullmatch(term.value)) for term in terms)


def with_aggregates_of(
    subject: str, row: Mapping[str, Any], windows: Sequence[Window]
) -> tuple[str, dict[str, object]]:
    """As `with_aggregates_at`, with what it binds. `subject` gives `row` or nothing, and keys are plain."""
    scans, now = defaultdict[int, dict[int, Window]](dict), row["time_us"]
    for index, window in enumerate(windows):
        scans[window.length][index] = window
    totals = "".join(f", ({_totals(own, now - length, now)})" for length, own in scans.items())
    return f"FROM ({subject}){totals}", {f"own_{name}": value for name, value in row.items()}


def _own(name: str) -> str:
    return f"($own_{name}::{FIELDS[name].sql_type if name in FIELDS else 'BIGINT'})"


def _totals(windows: Mapping[int, Window], after: int, now: int) -> str:
    totals = ", ".join(f"{_total(window)} AS a{index}" for index, window in windows.items())
    selectors = [each.selector for each in windows.values()]
    selectors += [each.reset for each in windows.values() if each.reset]
    return f"""SELECT {totals} FROM journal
               WHERE time_us > {after} AND time_us <= {now} AND (time_us < {now} OR seq <= {_own("seq")})
                   AND ({" OR ".join(dict.fromkeys(map(_selects, selectors)))})"""


def _total(window: Window) -> str:
    selected, field = f"FILTER {_selects(window.selector)}", window.field
    if window.reset:
        reset = f"coalesce(max({position()}) FILTER {_selects(window.reset)}, 0)"
        return f"coalesce(len(list_filter(list({position()}) {selected}, lambda x: x > {reset})), 0)"
    match window.function:
        case "exists":
            return f"count(*) {selected} > 0"
        case "sum":
            return f'TRY_CAST(coalesce(sum("{field}") {selected}, 0) AS BIGINT)'
        case "distinct" if field in ENTRY_KEYS:
            entries = f"list_distinct(flatten(list({ENTRY_KEYS[field]}) {selected}))"
            return f"coalesce(len(list_filter({entries}, lambda x: x <> '')), 0)"
        case "distinct":
            return f"""count(DISTINCT nullif("{field}"::VARCHAR, '')) {selected}"""
    return f"count(*) {selected}"


def _selects(selector: Sequence[Term]) -> str:
    terms = (replace(term, value=_COLUMN.sub(lambda m: _own(m[1]), term.value)) for term in selector)
    return f"({' AND '.join(map(condition, terms)) or 'true'})"
