"""Journal time, when the clock is set or the service was not running.

Journal time is the clock's, except that it cannot go back past a row or a fire, since a replay orders them by
time. After a step back it runs on at the clock's pace, ahead of it. Time in which the service does not run
is taken off that lead.
"""

from collections.abc import Sequence
from contextlib import suppress

import duckdb

from aggregates.admission import Moment, rewind_ticks
from aggregates.journal import LIVE_TICKS, MAX_CLOCK_SKEW, last_live_time
from aggregates.pruning import pruning
from harness_policy.store.sql import Database, run, scalar
from harness_policy.times import DAY, HOUR, MINUTE, SECOND
from policy_engine.evaluation.plan import next_tick
from policy_engine.live.holds import expected_ends
from policy_engine.rules.rule import Rule

WAITED_OUT = 10 * SECOND
"""A lead this small is got rid of by standing still."""

PROBATION = 7 * DAY
"""How long the service must run after a gap in time before the gap counts towards a retention."""

_STEPS = f"SELECT time_us + 1 AS time_us FROM {LIVE_TICKS} UNION ALL SELECT time_us FROM rulesets"

_BEFORE_JUMP = f"""
    SELECT min(greatest(since, settled, $clock)) FROM (
        SELECT lag(time_us, 1, 0) OVER (ORDER BY time_us) AS since, time_us AS until
        FROM ({_STEPS} UNION ALL SELECT $now)
    ), (SELECT greatest($last_row, (SELECT max(time_us) + 1 FROM fires)) AS settled)
    WHERE until - greatest(since, settled, $clock) > {HOUR}"""

_REWIND = (
    "UPDATE rulesets SET time_us = $to WHERE time_us > $to",
    "UPDATE rule_versions SET first_run_us = $to WHERE first_run_us > $to",
    "UPDATE actions SET due_us = $to WHERE due_us > $to",
    "UPDATE holds SET ended_us = $to WHERE ended_us > $to",
    f"""UPDATE holds SET false_since_us = false_since_us - ($now - $to) // {MINUTE} * {MINUTE}
        WHERE ended_us IS NULL""",
)


def last_time(db: Database) -> int:
    """The latest journal time that a service has used; 0 if none has run."""
    return int(scalar(db, f"SELECT greatest({last_live_time(db)}, max(time_us)) FROM ({_STEPS})"))


def following(before: Moment, clock: int) -> Moment:
    """The moment at which the clock shows that, if `before` was the last."""
    elapsed = clock - before.clock
    runs_on = before.lead > WAITED_OUT and 0 <= elapsed <= MAX_CLOCK_SKEW
    time = before.time + elapsed if runs_on else max(before.time, clock)
    return Moment(time, clock, min(before.led_since, clock) if before.lead else clock)


def undo_jump(db: Database, moment: Moment) -> Moment:
    """Take back a jump ahead that the clock has taken back, if only ticks have passed since the jump."""
    values = {"now": moment.time, "clock": moment.clock, "last_row": last_live_time(db)}
    values["to"] = scalar(db, _BEFORE_JUMP, values)
    if values["to"] is None:
        return moment
    rewind_ticks(db, values["to"])
    for step in _REWIND:
        run(db, step, values)
    return Moment(values["to"], moment.clock, moment.clock)


def quiet_times(db: Database, rules: Sequence[Rule], now: int) -> dict[str, int]:
    """By fire id, from when each standing hold's rule will have been false, if no event comes."""
    found: dict[str, int] = {}
    for rule in rules:
        with suppress(duckdb.Error):  # The rule's next tick meets that too, and suspends it.
            ends = expected_ends(db, [rule], now)
            found |= {fire: end - next_tick(rule.cooldown) for fire, end in ends.items()}
    return found


def put_off_holds(db: Database, quiet_from: dict[str, int], gap: int) -> None:
    """Make the holds last as long after a gap as they had left before it. A gap may be a wrong clock."""
    for fire, time in quiet_from.items():
        run(
            db,
            "UPDATE holds SET false_since_us = greatest(false_since_us, $time) + $gap WHERE fire_id = $fire",
            {"fire": fire, "time": time, "gap": next_tick(gap)},
        )


def kept_from(db: Database, retention: int | None, now: int) -> int:
    """The time before which a retention lets things be deleted; 0 without one.

    The clock may be ahead, so the time is taken from where the service was a week's running ago.
    """
    if retention is None:
        return 0
    wanted = PROBATION // MINUTE
    ticks, oldest = db.execute(
        f"SELECT count(*), min(time_us) FROM (FROM {LIVE_TICKS} ORDER BY time_us DESC LIMIT {wanted})"
    ).fetchall()[0]
    if ticks < wanted:
        oldest = scalar(
            db,
            f"""SELECT least({now}, (SELECT min(time_us) FROM rulesets), coalesce($imported::BIGINT, (
                    SELECT max(time_us) FROM journal WHERE seq < (SELECT min(seq) FROM rulesets))))""",
            {"imported": pruning(db).first_import},
        )
    return max(min(now, int(oldest + ticks * MINUTE)) - retention, 0)
