"""Journal time, when the clock is set or the service was not running.

Journal time is the clock's, except that it cannot go back past a row or a fire, since a replay orders them by
time. After a step back it runs on at the clock's pace, ahead of it. Time in which the service does not run
is taken off that lead. If the step back undoes a jump ahead, what came since the jump is moved back instead.
"""

from collections.abc import Sequence
from contextlib import suppress

import duckdb

from aggregates.admission import Moment, rewind
from aggregates.journal import LIVE_TICKS, LIVE_TIMES, MAX_CLOCK_SKEW, last_live_time
from aggregates.pruning import pruning
from harness_policy.store.sql import Database, run, scalar
from harness_policy.times import DAY, MINUTE, SECOND
from policy_engine.evaluation.plan import next_tick
from policy_engine.live.holds import expected_ends
from policy_engine.rules.rule import Rule

WAITED_OUT = 10 * SECOND
"""A lead this small is got rid of by standing still."""

PROBATION = 7 * DAY
"""How long the service must run after a gap in time before the gap counts towards a retention."""

_STEPS = f"SELECT time_us + 1 AS time_us FROM {LIVE_TICKS} UNION ALL SELECT time_us FROM rulesets"

_AROUND_CLOCK = f"""
    SELECT max(time_us) FILTER (time_us <= $clock), min(time_us) FILTER (time_us > $clock)
    FROM ({_STEPS} UNION ALL FROM {LIVE_TIMES} UNION ALL SELECT $now UNION ALL SELECT $imported::BIGINT)"""

_REWIND = (
    *(
        f"UPDATE {table} SET {column} = {column} - $by WHERE {column} > $clock"
        for table, names in {
            "held_events": ["time_us"],
            "rulesets": ["time_us"],
            "fires": ["time_us"],
            "allowances": ["given_us", "used_us"],
            "rule_versions": ["first_run_us", "error_us"],
            "actions": ["created_us", "due_us"],
            "holds": ["since_us", "ended_us"],
        }.items()
        for column in names
    ),
    "UPDATE holds SET false_since_us = false_since_us - $by WHERE ended_us IS NULL",
)
_TICK_FIRES = f"SELECT count(*) FROM fires SEMI JOIN {LIVE_TICKS} USING (seq) WHERE time_us >= $clock"


def last_time(db: Database) -> int:
    """The latest journal time that a service has used; 0 if none has run."""
    return int(scalar(db, f"SELECT greatest({last_live_time(db)}, max(time_us)) FROM ({_STEPS})"))


def following(before: Moment, clock: int) -> Moment:
    """The moment at which the clock shows that, if `before` was the last."""
    elapsed = clock - before.clock
    runs_on = before.lead > WAITED_OUT and 0 <= elapsed <= MAX_CLOCK_SKEW
    time = before.time + elapsed if runs_on else max(before.time, clock)
    return Moment(time, clock)


def undo_jump(db: Database, moment: Moment) -> Moment:
    """If the clock is back in a gap that has room for all that came after it, move all that there."""
    values = {"now": moment.time, "clock": moment.clock}
    since, until = run(db, _AROUND_CLOCK, {**values, "imported": pruning(db).first_import}).fetchall()[0]
    if since is None:  # A clock that shows a time before the store's first use is more likely wrong now.
        return moment
    # By whole minutes, so that ticks stay ticks.
    by = values["by"] = min(next_tick(moment.lead), (until - since - 1) // MINUTE * MINUTE)
    # The id of a tick's fire holds its time, which would then come a second time.
    if by <= 0 or moment.lead - by > MAX_CLOCK_SKEW or scalar(db, _TICK_FIRES, values):
        return moment
    rewind(db, moment.clock, by)
    for step in _REWIND:
        run(db, step, values)
    return Moment(max(moment.time - by, moment.clock), moment.clock)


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
