"""Times and durations. Inside the product both are whole microseconds, times counted from 1970 in UTC."""

import re
from datetime import UTC, datetime, timedelta

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
NEVER = 2**62
"""Later than any time or seq, with room to add a duration in 64 bits."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_UNITS = {"d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND}
_DURATION_PART = re.compile(r"([0-9]{1,6}) *([dhms]) *")


def to_micros(moment: datetime) -> int:
    """`moment` must carry an offset."""
    return (moment - _EPOCH) // _MICROSECOND


def to_datetime(micros: int) -> datetime:
    return _EPOCH + timedelta(microseconds=micros)


def clock() -> int:
    """The wall clock. Only entry points read it; everything below them is handed the time."""
    return to_micros(datetime.now(UTC))


def format_time(micros: int) -> str:
    """RFC 3339 in UTC, with a fraction only where there is one."""
    return to_datetime(micros).isoformat().replace("+00:00", "Z")


def parse_duration(text: str) -> int:
    """Read `90s`, `30m`, `1h30m` or `7d`. Raises ValueError on anything else."""
    parts = _DURATION_PART.findall(text)
    if not parts or _DURATION_PART.sub("", text.strip()):
        raise ValueError(f'"{text}" is not a duration; write one such as "30m", "1h30m" or "7d"')
    return sum(int(number) * _UNITS[unit] for number, unit in parts)


def format_duration(micros: int) -> str:
    """The spelling that `parse_duration` reads, such as `1h30m`, rounded down to the second."""
    text = ""
    for unit, size in _UNITS.items():
        count, micros = divmod(micros, size)
        text += f"{count}{unit}" if count else ""
    return text or "0s"
