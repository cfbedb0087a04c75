"""Reading `--since` and `--until`."""

from contextlib import suppress
from datetime import UTC, datetime

from aggregates.errors import UsageError
from aggregates.journal import Span, extent
from aggregates.sql import Database
from aggregates.times import DAY, format_time, parse_duration, to_micros

_MARGIN = 365 * DAY
"""How far a span may reach past the history. Each empty year costs queries, and 9999 may be typed."""


def stored_span(db: Database, since: str, until: str | None, now: int) -> Span:
    """`until` defaults to the newest row. A duration counts back from it, to the oldest row at most."""
    stored = extent(db) or Span(now, now)
    end = stored.until if until is None else _moment(until, "--until", "a time such as 2026-10-01T12:00:00Z")
    if until is not None and len(until.strip()) <= len("2026-10-01"):
        end += DAY - 1  # a bare date includes that whole day
    asked_end = end
    if end > max(stored.until, now) + _MARGIN:
        end = stored.until
    if since == "all":
        return Span(min(stored.since, end), end)
    with suppress(ValueError):
        return Span(min(max(end - parse_duration(since), stored.since), end), end)
    start = since_moment(since)
    if start > asked_end and until is not None:
        raise UsageError(f"--since {format_time(start)} is after --until {format_time(asked_end)}")
    if start < min(stored.since, end) - _MARGIN:
        start = min(stored.since, end)
    return Span(start, max(start, end))


def since_moment(since: str) -> int:
    return _moment(since, "--since", '"all", a duration such as 30d, or a time such as 2026-10-01')


def _moment(text: str, option: str, expected: str) -> int:
    """All output is in UTC, so a time without an offset is read as UTC too."""
    try:
        moment = datetime.fromisoformat(text.strip().upper())
        return to_micros(moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC))
    except (ValueError, OverflowError):
        raise UsageError(f'{option} takes {expected}, not "{text}"') from None
