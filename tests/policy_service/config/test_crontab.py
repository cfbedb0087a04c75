import random
from datetime import UTC, datetime, timedelta

import pytest

from harness_policy.times import to_datetime, to_micros
from policy_service.config.crontab import next_after

SUNDAY = datetime(2026, 3, 1, tzinfo=UTC)


def firings(schedule, count, after=SUNDAY):
    moment = to_micros(after)
    return [to_datetime(moment := next_after(schedule, moment)) for _ in range(count)]


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("0 9 * * 1-5", "Mon 02, Tue 03, Wed 04, Thu 05, Fri 06, Mon 09"),
        ("0 9 * * MON-Fri/2", "Mon 02, Wed 04, Fri 06, Mon 09"),
        ("0 9 * * 0", "Sun 01, Sun 08"),
        ("0 9 * * 7", "Sun 01, Sun 08"),
        ("0 9 * * sat-sun", "Sun 01, Sat 07, Sun 08"),
        ("0 9 * * 0-0,5-0/2", "Sun 01, Fri 06, Sun 08"),
        ("0 9 * * sun-mon", "Sun 01, Mon 02, Sun 08"),
        ("0 9 10 * fri", "Fri 06, Tue 10, Fri 13"),
        ("0 9 */2 * fri", "Fri 13, Fri 27"),
        ("0 9 31 apr mon", "Mon 06, Mon 13"),
        ("0 0 29 2 *", "Tue 29, Sun 29"),
        (" @Weekly ", "Sun 08, Sun 15"),
    ],
)
def test_the_days_of_a_schedule(schedule, expected):
    assert ", ".join(f"{each:%a %d}" for each in firings(schedule, expected.count(",") + 1)) == expected


def test_it_agrees_with_a_walk_through_the_calendar():
    chance = random.Random(6)

    def field(lowest, highest):
        first, step = chance.randint(lowest, highest - 3), chance.randint(1, 4)
        last = chance.randint(first, highest)
        return chance.choice(
            [
                ("*", range(lowest, highest + 1)),
                (f"*/{step}", range(lowest, highest + 1, step)),
                (f"{first},{last}", (first, last)),
                (f"{first}-{last}/{step}", range(first, last + 1, step)),
            ]
        )

    for _ in range(60):
        texts, values = zip(*map(field, (0, 0, 1, 1, 0), (59, 23, 31, 12, 7)), strict=True)
        minutes, hours, days, months, weekdays = values
        joined = all if "*" in texts[2] + texts[4] else any
        after = SUNDAY + timedelta(minutes=chance.randrange(500_000))
        calendar = (after.replace(hour=0, minute=0) + timedelta(days=n) for n in range(20_000))
        times = (
            day.replace(hour=hour, minute=minute)
            for day in calendar
            if day.month in months
            and joined([day.day in days, day.isoweekday() % 7 in {w % 7 for w in weekdays}])
            for hour in hours
            for minute in minutes
        )
        assert firings(" ".join(texts), 1, after) == [next(each for each in times if each > after)], texts
