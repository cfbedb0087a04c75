"""The bad endings, and which runs had them."""

from collections import defaultdict
from dataclasses import dataclass

from aggregates.journal import Span
from harness_policy.store.sql import Database, run

BAD_OUTCOMES = ("failed", "timed_out", "budget_exceeded")


@dataclass(frozen=True)
class BadEnding:
    """A way in which a run can end badly."""

    name: str
    phrase: str
    """Completes "Runs often …"."""
    slug: str
    """Completes a rule's name."""


ENDINGS = (
    BadEnding("failed", "fail", "failure"),
    BadEnding("timed_out", "time out", "timeout"),
    BadEnding("budget_exceeded", "go over budget", "overspend"),
    BadEnding("any_bad_close", "fail, time out or go over budget", "bad-close"),
    BadEnding("loop_stopped", "get stopped in a loop", "loop"),
    BadEnding("collision", "collide with another run", "collision"),
    BadEnding("red_turn", "end a turn on a failing verify", "red-turn"),
)
REFUSAL = BadEnding("refusal", "are refused by the person", "refused")
"""The ending of one call, not of its run."""


@dataclass(frozen=True)
class RunEndings:
    """A run, with the bad endings that it could have had and those that it had."""

    name: str
    start: int
    rows: int
    chances: dict[str, int]
    """For each ending of which it is known whether the run had it, how many occasions it had."""
    ended: dict[str, int]
    """When it first had each of its endings."""


_EVENTS = "(FROM journal WHERE kind = 'run_event' AND run <> '' AND time_us <= $until)"

_RUNS = f"""
    SELECT run, min(time_us) AS start, count(*), count(*) FILTER (type = 'tool'),
        count(DISTINCT path) FILTER (action = 'edit'), bool_or(unsupervised),
        arg_min((time_us, outcome), (time_us, seq)) FILTER (type = 'closed' AND outcome <> ''),
        min(time_us) FILTER (type = 'loop_stopped')
    FROM {_EVENTS} GROUP BY run HAVING start >= $since ORDER BY start, run"""

_COLLISIONS = """
    SELECT party, min(time_us) FROM (
        SELECT unnest(list_append(runs, run)) AS party, time_us FROM journal
        WHERE type = 'collision_started' AND time_us BETWEEN $since AND $until
    ) GROUP BY party"""

# A red turn dates from its last verify, not from its end: that verify is the ending, and no sign of it.
_TURNS = f"""
    SELECT run, count(*), min(time_us) FILTER (result = 'failed') FROM (
        SELECT run, time_us, type, result, lead(type) OVER (PARTITION BY run ORDER BY time_us, seq) AS next
        FROM {_EVENTS} WHERE unsupervised AND time_us >= $since AND (
            (type = 'tool' AND action = 'verify' AND result <> 'denied')
            OR mark = 'turn-end' OR type = 'closed'
        )
    ) WHERE type = 'tool' AND next <> 'tool' GROUP BY run"""


def read_runs(db: Database, span: Span) -> list[RunEndings]:
    """The runs that began in `span`, in that order."""
    collided = dict(run(db, _COLLISIONS, vars(span)).fetchall())
    turns: dict[str, tuple[int, int | None]] = defaultdict(lambda: (0, None))
    turns |= {name: (count, red) for name, count, red in run(db, _TURNS, vars(span)).fetchall()}
    runs = []
    for name, start, rows, calls, files, unsupervised, close, stop in run(db, _RUNS, vars(span)).fetchall():
        chances = {"loop_stopped": max(calls, 1), "collision": max(files, int(name in collided))}
        ended = {"loop_stopped": stop, "collision": collided.get(name)}
        if unsupervised:
            chances["red_turn"], ended["red_turn"] = turns[name]
        if close:
            chances |= dict.fromkeys((*BAD_OUTCOMES, "any_bad_close"), 1)
            closed, outcome = close
            if outcome in BAD_OUTCOMES:
                ended |= {outcome: closed, "any_bad_close": closed}
        runs.append(
            RunEndings(name, start, rows, chances, {key: at for key, at in ended.items() if at is not None})
        )
    return runs
