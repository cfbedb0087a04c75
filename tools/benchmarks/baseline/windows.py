"""The five aggregates, each answered by a range scan of a covering SQLite index."""

import sqlite3
from bisect import bisect_right
from collections.abc import Mapping
from datetime import timedelta
from time import perf_counter

from aggregates.schema import ENTRY_KEYS
from harness_policy.store.sql import Database

Selector = Mapping[str, object]

_MICROSECOND = timedelta(microseconds=1)
_BATCH = 50_000


class Windows:
    """Answers for the row that `kind` and `position` name. A position is a place in the journal's order."""

    def __init__(self, journal: Database) -> None:
        self.kind = ""
        self.position = 0
        self.loading_seconds = 0.0
        self._journal = journal
        self._sqlite = sqlite3.connect(":memory:")
        self._queries: dict[tuple[str, ...], str] = {}
        journal.execute(
            "CREATE OR REPLACE TEMP TABLE places AS "
            "SELECT seq, row_number() OVER (ORDER BY time_us, seq) - 1 AS position FROM journal"
        )
        self.times = [
            time for (time,) in journal.execute("SELECT time_us FROM journal ORDER BY 1").fetchall()
        ]

    def close(self) -> None:
        self._sqlite.close()

    def count(self, selector: Selector, window: timedelta) -> int:
        return self._ask("count(*)", "", selector, self._first(window)) or 0

    def exists(self, selector: Selector, window: timedelta) -> bool:
        return self._ask("max(position)", "", selector, self._first(window)) is not None

    def distinct(self, field: str, selector: Selector, window: timedelta) -> int:
        return self._ask("count(DISTINCT nullif(value, ''))", field, selector, self._first(window)) or 0

    def sum(self, field: str, selector: Selector, window: timedelta) -> int:
        return self._ask("sum(value)", field, selector, self._first(window)) or 0

    def count_since(self, selector: Selector, reset: Selector, window: timedelta) -> int:
        first = self._first(window)
        latest = self._ask("max(position)", "", reset, first)
        return self._ask("count(*)", "", selector, first if latest is None else latest + 1) or 0

    def _first(self, window: timedelta) -> int:
        return bisect_right(self.times, self.times[self.position] - window // _MICROSECOND)

    def _ask(self, result: str, field: str, selector: Selector, first: int) -> int | None:
        shape = (result, field, self.kind, *selector)
        query = self._queries.get(shape) or self._prepare(shape)
        answer: int | None = self._sqlite.execute(
            query, (*selector.values(), first, self.position)
        ).fetchone()[0]
        return answer

    def _prepare(self, shape: tuple[str, ...]) -> str:
        """On a call's first use, load a table that is clustered by its selector's keys, then by position."""
        started = perf_counter()
        result, field, kind, *keys = shape
        table = f"call_{len(self._queries)}"
        names = [*(f"key_{index}" for index in range(len(keys))), "position", *["value"] * bool(field)]
        sources = [*keys, "position", *[field] * bool(field)]
        rows = "journal JOIN places USING (seq)" + ("" if "kind" in keys else f" WHERE kind = '{kind}'")
        for name, source in zip(names, sources, strict=True):
            column = f"unnest(list_distinct({ENTRY_KEYS[source]}))" if source in ENTRY_KEYS else f'"{source}"'
            rows = f"(SELECT *, {column} AS new_{name} FROM {rows})"
        listed = ", ".join(names)
        self._sqlite.execute(f"CREATE TABLE {table} ({listed}, PRIMARY KEY ({listed})) WITHOUT ROWID")
        self._journal.execute(f"SELECT {', '.join(f'new_{name}' for name in names)} FROM {rows} ORDER BY ALL")
        while batch := self._journal.fetchmany(_BATCH):
            self._sqlite.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(names))})", batch)
        self._sqlite.commit()
        equal = "".join(f"key_{index} = ? AND " for index in range(len(keys)))
        self._queries[shape] = f"SELECT {result} FROM {table} WHERE {equal}position BETWEEN ? AND ?"
        self.loading_seconds += perf_counter() - started
        return self._queries[shape]
