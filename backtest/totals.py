"""Figures about a whole span, which the rules of one backtest share."""

from threading import Lock
from typing import Any

from aggregates.journal import Span
from harness_policy.store.sql import Database, scalar


class SpanTotals:
    """Runs each query once, whichever rule and thread asks first."""

    def __init__(self, span: Span) -> None:
        self.span = span
        self._known: dict[str, Any] = {}
        self._lock = Lock()

    def of(self, db: Database, query: str) -> Any:
        """`query` gives one value, and may name `$since` and `$until`."""
        with self._lock:
            if query not in self._known:
                self._known[query] = scalar(db, query, vars(self.span))
            return self._known[query]
