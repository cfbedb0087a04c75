"""Reading `--since` and `--until`."""

from contextlib import suppress
from datetime import UTC, datetime

from aggregates.journal import Span, extent, lead_over
from harness_policy.errors import UsageError
from harness_policy.store.sql import Database
from harness_policy.times import DAY, format_time, parse_duration, to_micros

USUAL_SINCE = "30d"
"""How far back a backtest goes, unless it is told otherwise."""
_MARGIN = 365 * DAY
"""How far a span may reach past the history. Each empty year costs queries, and 9999 may be typed."""


def stored_span(db: Database, since: str, until: str | None, now: int) -> Span:
    """`until` defaults to the newest row. A duration counts back from it, to the oldest row at most."""
    stored = extent(db) or Span(now, now)
    asked_end = end = stored.until if until is None else _end(until, now)
    if end > max(stored.until, now) + _MARGIN:
        end = stored.until
    if since == "all":
        return Span(min(stored.since, end), end)
    # While the journal is ahead of the clock, earlier history lies that much further back.
    lead = lead_over(db, now) if until is None and end > now else 0
    with suppress(ValueError):
        return Span(min(max(end - lead - parse_duration(since), stored.since), end), end)
    start = _start(since, None if until is None else asked_end)
    if start < min(stored.since, end) - _MARGIN:
        start = min(stored.since, end)
    return Span(start, max(start, end))


def logged_bounds(since: str, until: str | None, now: int) -> tuple[int, int | None]:
    """For the fire log, which outlives the rows. Without `until`, a duration counts back from now."""
    end = None if until is None else _end(until, now)
    with suppress(ValueError):
        return max((now if end is None else end) - parse_duration(since), 0), end
    return 0 if since == "all" else _start(since, end), end


def _start(since: str, end: int | None) -> int:
    start = _moment(since, "--since", '"all", a duration such as 30d, or a time such as 2026-10-01')
    if end is not None and start > end:
        raise UsageError(f"--since {format_time(start)} is after --until {format_time(end)}")
    return start


def _end(until: str, now: int) -> int:
    if until == "now":
        return now
    end = _moment(until, "--until", '"now" or a time such as 2026-10-01T12:00:00Z')
    is_date = len(_bare(until)) <= len("2026-10-01")
    return end + DAY - 1 if is_date else end


def _bare(text: str) -> str:
    """Reports write `UTC` after a time, and it may be pasted with that."""
    return text.strip().upper().removesuffix("UTC").rstrip()


def _moment(text: str, option: str, expected: str) -> int:
    """All output is in UTC, so a time without an offset is read as UTC too."""
    try:
        moment = datetime.fromisoformat(_bare(text))
        return to_micros(moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC))
    except (ValueError, OverflowError):
        raise UsageError(f'{option} takes {expected}, not "{text}"') from None
