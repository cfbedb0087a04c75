"""A run's streak of identical calls, and how the runs ended that had such a streak before it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from fleet_memory.graph.why.runs import WHAT
from harness_policy.store.sql import Database, run

LOOPING_FROM = 3

_CALLS = "FROM journal WHERE kind = 'run_event' AND type = 'tool'"
# A subagent's calls do not break its parent's streak, nor the parent's the subagent's.
_STREAK = f"""
    WITH calls AS (
        SELECT "session", digest, programs, tool, action, result, repo, time_us, seq {_CALLS}
            AND run = $run AND NOT ends_with(tool, 'am_i_looping')
    ), latest AS (SELECT *, {WHAT} AS name FROM (FROM calls ORDER BY time_us DESC, seq DESC LIMIT 1))
    SELECT any_value(latest.name), any_value(latest.digest), count(*),
        count(*) FILTER (calls.result = 'failed'), (SELECT count(*) FROM calls JOIN latest USING (digest))
    FROM calls JOIN latest USING ("session", digest)
    WHERE digest <> '' AND NOT EXISTS (
        FROM calls other WHERE other."session" = calls."session" AND other.digest <> calls.digest
            AND (other.time_us, other.seq) > (calls.time_us, calls.seq))
    HAVING count(*) > 0"""
_SIMILAR = f"""
    WITH repeaters AS (
        SELECT run {_CALLS} AND digest = $digest AND run <> $run
            AND list_contains($repos::JSON::VARCHAR[], repo)
        GROUP BY run HAVING count(*) >= {LOOPING_FROM}
    ), streaks AS (
        SELECT run, count(*) AS length FROM (
            SELECT run, "session", digest, repo,
                row_number() OVER (PARTITION BY run, "session" ORDER BY time_us, seq)
                - row_number() OVER (PARTITION BY run, "session", digest ORDER BY time_us, seq) AS island
            {_CALLS} AND run IN (FROM repeaters)
        ) WHERE digest = $digest AND list_contains($repos::JSON::VARCHAR[], repo)
        GROUP BY run, "session", island
    )
    SELECT run, max(length), arg_min(outcome, at_us), min(at_us) AS closed_us
    FROM streaks JOIN journal USING (run) WHERE type = 'closed' AND length >= {LOOPING_FROM}
    GROUP BY run ORDER BY closed_us DESC, run"""


@dataclass(frozen=True)
class Streak:
    """A run's latest call, and how often in a row it was made."""

    name: str
    """The tool, or a shell call's program."""
    digest: str
    length: int
    failed: int
    in_run: int
    """How often the run has made this call, in a row or not."""


@dataclass(frozen=True)
class SimilarRun:
    """A closed run that repeated the same call, and how it ended."""

    run: str
    length: int
    outcome: str
    closed_us: int


def current_streak(db: Database, name: str) -> Streak | None:
    """That of the run's latest call. Asking about it is no call."""
    found = run(db, _STREAK, {"run": name}).fetchall()
    return Streak(*found[0]) if found else None


def similar_runs(db: Database, name: str, streak: Streak, repos: Sequence[str]) -> list[SimilarRun]:
    """The closed runs that looped on the same call in one of `repos`, the latest first."""
    values = {"run": name, "digest": streak.digest, "repos": json.dumps(repos)}
    return [SimilarRun(*row) for row in run(db, _SIMILAR, values).fetchall()]
