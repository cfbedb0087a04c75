"""The queue of what is to be done about fires, outside the store, and what became of it.

A notification past the rate is `gathered`. An action of the kind `summary` later takes those of a rule,
under the id of their last fire; each is then `summed`, with that id as its detail. All of it is in the store.
"""

from collections.abc import Iterable
from typing import NamedTuple

from aggregates.pruning import Pruner
from harness_policy.store.sql import Database, run, scalar, stage
from harness_policy.times import HOUR, MINUTE
from policy_engine.levels import HOLDING_ACTIONS
from policy_engine.rules.rule import parse_fire_id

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
_TO_SUM_UP = f"""SELECT {_RULE} FROM actions WHERE state = 'gathered' OR kind = 'summary' GROUP BY ALL
           HAVING bool_or(state = 'gathered' AND abs($now - created_us) >= {GATHERING})
               AND NOT bool_or(kind = 'summary' AND abs($now - created_us) < {BETWEEN_SUMMARIES})"""
_GATHERED = f"state = 'gathered' AND {_RULE} = $rule"
_LAST = f"SELECT id FROM actions JOIN fires ON id = fire_id WHERE {_GATHERED} ORDER BY seq DESC LIMIT 1"
_SUMMARY = f"""SELECT count(*), count(DISTINCT target), count(*) FILTER ("action" IN {HOLDING_ACTIONS}),
                  min(time_us)
              FROM actions JOIN fires ON id = fire_id WHERE state = 'summed' AND detail = ?"""

_CAUSES = (
    "(SELECT id, seq, harness FROM fires UNION ALL SELECT fire_id, seq, harness FROM holds WHERE from_hub)"
)
_DUE = f"""SELECT fire_id, kind, created_us, attempts, detail, harness
          FROM actions JOIN {_CAUSES} ON id = fire_id
          WHERE state = 'pending' AND due_us <= ?
          QUALIFY kind <> 'notify' OR row_number() OVER (PARTITION BY kind ORDER BY created_us, seq) <= ?
          ORDER BY kind = 'notify', created_us, seq"""
_CHANGE = dict.fromkeys(("fire_id", "kind", "state", "detail"), "VARCHAR") | {"due_us": "BIGINT"}
_FAILING = f"""
    SELECT kind, state = 'pending', count(*), arg_max(detail, created_us), arg_max(harness, created_us)
    FROM actions JOIN {_CAUSES} ON id = fire_id
    WHERE state = 'pending' AND attempts > 0
       OR created_us > $recent AND (state = 'failed' OR state = 'dropped' AND detail LIKE 'stale%')
    GROUP BY ALL ORDER BY ALL"""


class QueuedAction(NamedTuple):
    """Something still to be done about a fire."""

    fire_id: str
    kind: str
    created_us: int
    attempts: int
    detail: str
    harness: str


class Summary(NamedTuple):
    """Of the fires of one rule that were past its rate."""

    fires: int
    targets: int
    holds: int
    first_us: int


def due_actions(db: Database, now: int, most_notifications: int) -> list[QueuedAction]:
    """Oldest first, and notifications last."""
    return [QueuedAction(*row) for row in db.execute(_DUE, [now, most_notifications]).fetchall()]


def record_attempts(db: Database, attempts: Iterable[tuple[QueuedAction, str, str, int]]) -> None:
    """Each is an action with its new state, its detail and the time of its next attempt."""
    changes = [dict(zip(_CHANGE, (*action[:2], *rest), strict=True)) for action, *rest in attempts]
    stage(db, "changes", changes, _CHANGE)
    # The end of a hold drops its stop. If that was done meanwhile, the release must know.
    db.execute("""
        UPDATE actions SET state = changes.state, detail = changes.detail, due_us = changes.due_us,
            attempts = attempts + 1
        FROM changes WHERE (actions.fire_id, actions.kind) = (changes.fire_id, changes.kind)
            AND (actions.state = 'pending' OR changes.state = 'done')""")


def note_pending_stop(db: Database, fire_id: str, detail: str) -> bool:
    """False if the stop is no longer pending."""
    query = (
        "UPDATE actions SET detail = $detail WHERE fire_id = $fire AND kind = 'stop' AND state = 'pending'"
    )
    return bool(scalar(db, query, {"detail": detail, "fire": fire_id}))


def stop_detail(db: Database, fire_id: str) -> str:
    query = "SELECT coalesce(max(detail), '') FROM actions WHERE fire_id = $fire AND kind = 'stop'"
    return str(scalar(db, query, {"fire": fire_id}))


def count_retrying(db: Database) -> dict[str, int]:
    """By kind, the actions that await another attempt."""
    query = "SELECT kind, count(*) FILTER (state = 'pending' AND attempts > 0) FROM actions GROUP BY kind"
    return dict(db.execute(query).fetchall())


def failing_actions(db: Database, since: int) -> list[tuple[str, bool, int, str, str]]:
    """Each kind, whether it will be tried again, its count, and the latest one's detail and harness."""
    return run(db, _FAILING, {"recent": since}).fetchall()


def prune_actions(pruner: Pruner) -> None:
    """Fires, holds and rule versions stay: cooldowns and shadow clocks are read from them."""
    pruner.delete(
        "actions",
        """state <> 'pending' AND created_us < $before
           AND fire_id NOT IN (SELECT fire_id FROM holds WHERE ended_us IS NULL OR ended_us >= $before)""",
    )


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
    return [rule for (rule,) in run(db, _TO_SUM_UP, {"now": now}).fetchall()]


def queue_summary(db: Database, rule: str, now: int) -> None:
    """Call it in a transaction."""
    for (last,) in run(db, _LAST, {"rule": rule}).fetchall():
        taken = {"rule": rule, "last": last}
        run(db, f"UPDATE actions SET state = 'summed', detail = $last WHERE {_GATHERED}", taken)
        db.execute("INSERT INTO actions (fire_id, kind, created_us) VALUES (?, 'summary', ?)", [last, now])


def summary_under(db: Database, fire_id: str) -> Summary:
    return Summary(*db.execute(_SUMMARY, [fire_id]).fetchall()[0])
