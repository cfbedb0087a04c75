"""Upper bounds on an aggregate, kept in memory so that most live rows need no query."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import product
from typing import Any

from aggregates.schema import ENTRY_KEYS
from aggregates.sql import Database, run
from aggregates.windows import Term, Window, ceilings_query
from policy_engine.cel import tree
from policy_engine.cel.lower import lower

Row = Mapping[str, Any]


class Ceiling:
    """For each key, the aggregate's value at the last count plus all that was selected since.

    Nothing ever leaves it, and resets are ignored, so the true value is never higher.
    """

    def __init__(self, call: tree.Aggregate) -> None:
        """Every value of the selector must be a literal or a field of the event."""
        self._call = call
        self._literals = [(key, node.value) for key, node in call.selector if isinstance(node, tree.Literal)]
        self._keys = [(key, node.name) for key, node in call.selector if isinstance(node, tree.Field)]
        self._totals: Counter[tuple[object, ...]] = Counter()
        self._added: defaultdict[tuple[object, ...], set[object]] = defaultdict(set)
        """For `distinct`, the values that have raised a total since the last count."""
        self.counted_at = 0

    @staticmethod
    def suits(call: tree.Aggregate) -> bool:
        return all(isinstance(node, tree.Literal | tree.Field) for _, node in call.selector)

    def count(self, db: Database, now: int) -> None:
        """Start afresh from the journal."""
        call, values = self._call, dict[str, object]()
        terms = [
            Term(key, lower(node, values), isinstance(node, tree.Literal)) for key, node in call.selector
        ]
        query = ceilings_query(Window(call.function, call.field, tuple(terms), (), call.window), now)
        self._totals = Counter({tuple(key): total or 0 for *key, total in run(db, query, values).fetchall()})
        self._added.clear()
        self.counted_at = now

    def add(self, row: Row) -> None:
        for key, value in self._literals:
            if value not in _entries(row, key):
                return
        for combination in product(*(_entries(row, key) for key, _ in self._keys)):
            match self._call:
                case tree.Aggregate(function="sum", field=str(field)):
                    amount = max(row[field], 0)
                case tree.Aggregate(function="distinct", field=str(field)):
                    new = set(_entries(row, field)) - self._added[combination]
                    self._added[combination] |= new
                    amount = len(new)
                case _:
                    amount = 1
            self._totals[combination] += amount

    def at(self, row: Row) -> int:
        return self._totals[tuple(row[name] for _, name in self._keys)]


def _entries(row: Row, key: str) -> list[object]:
    return row[ENTRY_KEYS[key]] if key in ENTRY_KEYS else [row[key]]
