"""Reading `--since` and `--until`."""

from contextlib import suppress
from datetime import UTC, datetime

from aggregates.errors import UsageError
from aggregates.journal import Span, extent
from aggregates.sql import Database
from aggregates.times import DAY, format_time, parse_duration, to_micros


def stored_span(db: Database, since: str, until: str | None, now: int) -> Span:
    """`until` defaults to the newest row. A duration counts back from it, to the oldest row at most."""
    stored = extent(db) or Span(now, now)
    end = stored.until if until is None else _moment(until, "--until", "a time such as 2026-10-01T12:00:00Z")
    if until is not None and len(until.strip()) <= len("2026-10-01"):
        end += DAY - 1  # a bare date includes that whole day
    if since == "all":
        return Span(min(stored.since, end), end)
    with suppress(ValueError):
        return Span(min(max(end - parse_duration(since), stored.since), end), end)
    start = _moment(since, "--since", '"all", a duration such as 30d, or a time such as 2026-10-01')
    if start > end and until is not None:
        raise UsageError(f"--since {format_time(start)} is after --until {format_time(end)}")
    return Span(start, max(start, end))


def _moment(text: str, option: str, expected: str) -> int:
    """All output is in UTC, so a time without an offset is read as UTC too."""
    try:
        moment = datetime.fromisoformat(text.strip().upper())
        return to_micros(moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC))
    except (ValueError, OverflowError):
        raise UsageError(f'{option} takes {expected}, not "{text}"') from None
