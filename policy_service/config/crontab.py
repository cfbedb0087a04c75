"""Schedules with crontab's meaning, in UTC.

APScheduler finds the times. Its own reading of a line differs (0 is Monday, and both kinds of day must
match), so it is handed only lists of values.
"""

import re
from calendar import monthrange
from dataclasses import dataclass
from datetime import UTC
from typing import Annotated, NamedTuple, Self

from pydantic import AfterValidator

from harness_policy.text import clipped
from harness_policy.times import to_datetime, to_micros

_WEEKDAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_PART = re.compile(r"(?:\*|(?P<first>\w{1,3})(?:-(?P<last>\w{1,3}))?)(?:/(?P<step>\d{1,3}))?", re.ASCII)
_LEAP_YEAR = 2000


class _Field(NamedTuple):
    noun: str
    lowest: int
    highest: int
    names: tuple[str, ...] = ()

    def values(self, text: str) -> list[int]:
        return sorted({value for part in text.split(",") for value in self._range(part)})

    def _range(self, part: str) -> range:
        if not (found := _PART.fullmatch(part)) or not (step := int(found["step"] or 1)):
            raise ValueError(f'"{clipped(part, 40)}" is no {self.noun}; write it as *, 5, 1-5, 1,3 or */2')
        if not found["first"]:
            return range(self.lowest, self.highest + 1, step)
        first = last = self._value(found["first"])
        if found["last"]:
            last = self._value(found["last"])
        elif found["step"]:
            last = self.highest
        if self.names == _WEEKDAYS and last == 0 < first:
            last = 7
        if last < first:
            raise ValueError(f'the range "{part}" runs backwards; write two ranges, with a comma between')
        return range(first, last + 1, step)

    def _value(self, word: str) -> int:
        if word in self.names:
            return self.lowest + self.names.index(word)
        if word.isdecimal() and self.lowest <= int(word) <= self.highest:
            return int(word)
        names = f", or {self.names[0]} to {self.names[-1]}" if self.names else ""
        raise ValueError(f'"{word}" is no {self.noun}; use {self.lowest} to {self.highest}{names}')


_FIELDS = (
    _Field("minute", 0, 59),
    _Field("hour", 0, 23),
    _Field("day of the month", 1, 31),
    _Field("month", 1, 12, _MONTHS),
    _Field("day of the week", 0, 7, _WEEKDAYS),
)


@dataclass(frozen=True)
class Crontab:
    """A parsed schedule, which gives the time of its next firing."""

    alternatives: tuple[dict[str, str], ...]
    """The fields of each APScheduler trigger. The schedule fires when any of them does."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises ValueError, also for a schedule that would never fire."""
        words = _NICKNAMES.get(text.strip().lower(), text.lower()).split()
        if len(words) != len(_FIELDS):
            raise ValueError(
                'give five fields (minute, hour, day, month, weekday) such as "0 9 * * 1-5", or "@daily"'
            )
        minutes, hours, days, months, weekdays = map(_Field.values, _FIELDS, words)
        times = {"minute": _listed(minutes), "hour": _listed(hours), "month": _listed(months)}
        by_date = {"day": _listed(days)}
        by_weekday = {"day_of_week": ",".join(sorted({_WEEKDAYS[day % 7] for day in weekdays}))}
        has_date = any(days[0] <= monthrange(_LEAP_YEAR, month)[1] for month in months)
        if not words[2].startswith("*") and not words[4].startswith("*"):
            return cls((times | by_weekday, times | by_date) if has_date else (times | by_weekday,))
        if not has_date:
            raise ValueError("none of those months has such a day, so it would never fire")
        return cls((times | by_date | by_weekday,))

    def next_after(self, moment: int) -> int:
        # Imported here, since every command parses the configuration.
        from apscheduler.triggers.combining import OrTrigger
        from apscheduler.triggers.cron import CronTrigger

        trigger = OrTrigger([CronTrigger(timezone=UTC, **fields) for fields in self.alternatives])
        return to_micros(trigger.get_next_fire_time(None, to_datetime(moment + 1)))


def _listed(values: list[int]) -> str:
    return ",".join(map(str, values))


def _schedule(text: str) -> str | None:
    if text.strip().lower() == "off":
        return None
    Crontab.parse(text)
    return " ".join(text.split())


Schedule = Annotated[str | None, AfterValidator(_schedule)]
"""Written as a crontab line, or as `off`, which is held as None."""
