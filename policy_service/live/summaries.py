"""The rate of each rule's notifications, and the summaries of the fires past it.

A notification past the rate is `gathered`. An action of the kind `summary` later takes those of a rule,
under the id of their last fire; each is then `summed`, with that id as its detail. All of it is in the store.
"""

from collections.abc import Iterable

from aggregates.sql import Database, run
from aggregates.times import HOUR, MINUTE
from policy_engine.fire_id import parse_fire_id
from policy_service.live.notify import Summary

MOST_AN_HOUR = 10
GATHERING = MINUTE
"""How long a summary waits for more fires."""
BETWEEN_SUMMARIES = 15 * MINUTE

_RULE = "split_part(fire_id, '@', 1)"
_TOLD = f"""SELECT fire_id, created_us FROM actions
            WHERE kind = 'notify' AND attempts > 0 AND state IN ('pending', 'done', 'failed')
                AND created_us BETWEEN $first - {HOUR} AND $last + {HOUR}
            QUALIFY row_number() OVER (PARTITION BY {_RULE} ORDER BY created_us DESC) <= {MOST_AN_HOUR}"""
# Distances, so that a clock that was set back keeps no summary waiting.
_DUE = f"""SELECT {_RULE} FROM actions WHERE state = 'gathered' OR kind = 'summary' GROUP BY ALL
           HAVING bool_or(state = 'gathered' AND abs($now - created_us) >= {GATHERING})
               AND NOT bool_or(kind = 'summary' AND abs($now - created_us) < {BETWEEN_SUMMARIES})"""
_GATHERED = f"state = 'gathered' AND {_RULE} = $rule"
_LAST = f"SELECT id FROM actions JOIN fires ON id = fire_id WHERE {_GATHERED} ORDER BY seq DESC LIMIT 1"
_SUMMARY = """SELECT count(*), count(DISTINCT target), count(*) FILTER ("action" <> 'notify'), min(time_us)
              FROM actions JOIN fires ON id = fire_id WHERE state = 'summed' AND detail = ?"""


def past_the_rate(db: Database, fresh: dict[str, int], begun: Iterable[tuple[str, int]]) -> set[str]:
    """Which of the `fresh` notifications are. Each is a fire's id with its time, oldest first."""
    if not fresh:
        return set()
    stored = run(db, _TOLD, {"first": min(fresh.values()), "last": max(fresh.values())}).fetchall()
    told: dict[str, list[int]] = {}
    for fire_id, created in {*stored, *begun}:
        told.setdefault(parse_fire_id(fire_id).rule, []).append(created)
    past = set()
    for fire_id, created in fresh.items():
        times = told.setdefault(parse_fire_id(fire_id).rule, [])
        if sum(abs(created - time) < HOUR for time in times) >= MOST_AN_HOUR:
            past.add(fire_id)
        else:
            times.append(created)
    return past


def rules_to_sum_up(db: Database, now: int) -> list[str]:
    return [rule for (rule,) in run(db, _DUE, {"now": now}).fetchall()]


def queue_summary(db: Database, rule: str, now: int) -> None:
    """Call it in a transaction."""
    for (last,) in run(db, _LAST, {"rule": rule}).fetchall():
        taken = {"rule": rule, "last": last}
        run(db, f"UPDATE actions SET state = 'summed', detail = $last WHERE {_GATHERED}", taken)
        db.execute("INSERT INTO actions (fire_id, kind, created_us) VALUES (?, 'summary', ?)", [last, now])


def summary_under(db: Database, fire_id: str) -> Summary:
    return Summary(*db.execute(_SUMMARY, [fire_id]).fetchall()[0])
