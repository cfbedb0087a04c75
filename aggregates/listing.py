"""Reading journal rows back as native events."""

from collections.abc import Iterator, Mapping
from typing import Any

from aggregates.journal import Span
from aggregates.schema import ENTRY_KEYS, FIELDS, KIND_OF_TYPE, fields_of_type
from aggregates.slices import cut
from aggregates.sql import Database, columns, run
from aggregates.times import format_time

_ROWS_AT_ONCE = 50_000
_SLOTS = {
    event_type: [(name, list(FIELDS).index(name)) for name in fields_of_type(event_type) if name != "kind"]
    for event_type in KIND_OF_TYPE
}
_TYPE_SLOT = list(FIELDS).index("type")


def native_events(db: Database, span: Span, equal: Mapping[str, str]) -> Iterator[list[dict[str, Any]]]:
    """Batches of the events in `span` that the selector `equal` matches, in journal order.

    Empty fields are left out, since they read the same when absent.
    """
    tests = "".join(
        f" AND list_contains({ENTRY_KEYS[name]}, ${name})"
        if name in ENTRY_KEYS
        else f' AND "{FIELDS[name].name}" = ${name}'
        for name in equal
    )
    query = f"""SELECT {columns(FIELDS)}, at_us FROM journal
                WHERE time_us BETWEEN $since AND $until{tests} ORDER BY time_us, seq"""
    for piece in cut(db, span, _ROWS_AT_ONCE):
        if rows := run(db, query, {**equal, **vars(piece)}).fetchall():
            yield [
                {
                    "at": format_time(row[-1]),
                    **{name: row[slot] for name, slot in _SLOTS[row[_TYPE_SLOT]] if row[slot]},
                }
                for row in rows
            ]
