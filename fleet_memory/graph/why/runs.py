"""Runs in brief: how each began and ended, and what its checks said."""

import json
from collections.abc import Collection, Mapping
from datetime import datetime

from fleet_memory.calls.shell.programs.checks import CHECKERS
from harness_policy.models import Model
from harness_policy.store.sql import Database, run
from harness_policy.times import to_datetime


class RunCheck(Model):
    """A verify call."""

    at: datetime
    result: str
    what: str


class RunBrief(Model):
    """How a run began and ended."""

    run: str
    harness: str
    started: datetime
    last_event: datetime
    """The last before its close."""
    closed: datetime | None
    unsupervised: bool
    outcome: str
    reason: str
    exit_code: int
    cause_digest: str
    calls: int
    last_check: RunCheck | None
    """The last verify call that passed or failed."""


def _programs(condition: str) -> str:
    """The first three that meet it, or NULL. `git push` stands for `git` too."""
    return f"""nullif(array_to_string([p FOR p IN programs
        IF len([q FOR q IN programs IF q ^@ (p || ' ')]) = 0 AND {condition}][:3], ', '), '')"""


_CHECKS = f"action = 'verify' AND list_contains({sorted(CHECKERS)}, split_part(p, ' ', 1))"
_WORKS = """p NOT IN ('cd', 'env', 'time', 'source', 'echo', 'printf', 'true',
    'head', 'tail', 'grep', 'cat', 'sed', 'wc', 'tee', 'sort', 'uniq')"""
WHAT = f"coalesce({_programs(_CHECKS)}, {_programs(_WORKS)}, programs[1], nullif(tool, ''), action)"
"""SQL that names a call: its checks, else programs that do more than set up or filter, else its tool."""


def call_names(db: Database, seqs: Collection[int]) -> dict[int, str]:
    query = f"SELECT seq, {WHAT} FROM journal WHERE seq IN (SELECT unnest(?::JSON::BIGINT[]))"
    return dict(db.execute(query, [json.dumps(list(seqs))]).fetchall()) if seqs else {}


def run_briefs(db: Database, condition: str, values: Mapping[str, object]) -> list[RunBrief]:
    """Of the run events that meet the SQL `condition`. The run that started last comes first."""
    rows = run(
        db,
        f"""SELECT run, max(harness), min(at_us), coalesce(max(at_us) FILTER (type <> 'closed'), min(at_us)),
                bool_or(unsupervised), count(*) FILTER (type = 'tool'),
                min((at_us, outcome, reason, exit_code, cause_digest)) FILTER (type = 'closed'),
                max((at_us, result, what)) FILTER (what IS NOT NULL)
            FROM (
                SELECT *, CASE WHEN type = 'tool' AND action = 'verify' AND result IN ('ok', 'failed')
                    THEN {WHAT} END AS what
                FROM journal WHERE kind = 'run_event' AND run <> '' AND {condition}
            ) GROUP BY run ORDER BY min(at_us) DESC, run DESC""",
        values,
    ).fetchall()
    briefs = []
    for name, harness, started, last, unsupervised, calls, close, check in rows:
        closed, outcome, reason, exit_code, cause = close or (None, "", "", 0, "")
        briefs.append(
            RunBrief(
                run=name,
                harness=harness,
                started=to_datetime(started),
                last_event=to_datetime(last),
                closed=None if closed is None else to_datetime(closed),
                unsupervised=unsupervised,
                outcome=outcome,
                reason=reason,
                exit_code=exit_code,
                cause_digest=cause,
                calls=calls,
                last_check=check and RunCheck(at=to_datetime(check[0]), result=check[1], what=check[2]),
            )
        )
    return briefs
