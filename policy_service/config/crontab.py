"""Schedules: crontab lines, in UTC."""

import re
from typing import Annotated

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator

from harness_policy.text import clipped
from harness_policy.times import to_datetime, to_micros

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_VALUES = {
    "minute": "0 to 59",
    "hour": "0 to 23",
    "day-of-month": "1 to 31, with a day that one of the months has",
    "month": "1 to 12, or jan to dec",
    "day-of-week": "0 to 7, or sun to sat",
}
_UP_TO_SUNDAY = re.compile(r"\b(?!(?:0+|sun)-)(\w+)-(?:0+|sun)\b")
"""As in `sat-sun`, where Sunday is 7."""


def next_after(schedule: str, moment: int) -> int:
    """The time of its next firing. Raises ValueError for a schedule that is faulty, or never fires."""
    words = _NICKNAMES.get(schedule.strip().lower(), schedule.lower()).split()
    if len(words) != len(_VALUES):
        raise ValueError(
            'give five fields (minute, hour, day, month, weekday) such as "0 9 * * 1-5", or "@daily"'
        )
    line = " ".join([*words[:-1], _UP_TO_SUNDAY.sub(r"\1-7", words[-1])])
    try:
        return to_micros(next(CronSim(line, to_datetime(moment))))
    except StopIteration:
        raise ValueError("there is no such day, so it would never fire") from None
    except CronSimError as error:
        field = str(error).removeprefix("Bad ")
        word = clipped(dict(zip(_VALUES, words, strict=True))[field], 40)
        raise ValueError(
            f'"{word}" is no {field.replace("-of-", " of the ")}; use {_VALUES[field]}, '
            "written as *, 5, 1,3, */2 or a rising range such as 1-5"
        ) from None


def _schedule(text: str) -> str | None:
    if text.strip().lower() == "off":
        return None
    next_after(text, 0)
    return " ".join(text.split())


Schedule = Annotated[str | None, AfterValidator(_schedule)]
"""Written as a crontab line, or as `off`, which is held as None."""
