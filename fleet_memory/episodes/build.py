"""Telling closed runs from their events."""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

from aggregates.sql import Database, run
from aggregates.text import clipped, counted
from aggregates.times import MINUTE, format_time, to_datetime
from fleet_memory.episodes.episode import Episode
from fleet_memory.graph.why.runs import WHAT

_MOST_NAMED = 6
_NOTABLE_REPEATS = 3

_CALL = "type = 'tool' AND result <> 'denied'"
_STORIES = f"""
    WITH events AS MATERIALIZED (
        SELECT run, harness, repo, branch, type, at_us, seq, tool, action, result, digest, paths, flags,
            outcome, reason, CASE WHEN action = 'verify' OR result = 'failed' THEN {WHAT} END AS what
        FROM journal WHERE kind = 'run_event' AND seq BETWEEN $first_seq AND $last_seq
            AND run IN (SELECT unnest($runs::JSON::VARCHAR[]))
    ), ends AS (
        SELECT run, max(harness) AS harness, min(at_us) AS began,
            coalesce(max(at_us) FILTER (type <> 'closed'), min(at_us)) AS last_active,
            min(at_us) FILTER (type = 'closed') AS closed,
            arg_min(outcome, at_us) FILTER (type = 'closed') AS outcome,
            arg_min(reason, at_us) FILTER (type = 'closed') AS reason
        FROM events GROUP BY run HAVING closed IS NOT NULL
    ), repeats AS (
        SELECT run, repo, max((times, name)) AS repeated FROM (
            SELECT run, repo, count(*) AS times, max(what) AS name
            FROM events WHERE type = 'tool' AND result = 'failed' AND digest <> '' GROUP BY run, repo, digest
        ) GROUP BY run, repo
    ), work AS (
        SELECT run, repo, arg_max(branch, (at_us, branch)) FILTER (branch <> '') AS branch,
            count(*) FILTER ({_CALL}) AS calls, count(*) FILTER ({_CALL} AND result = 'failed') AS failed,
            flatten(list(paths) FILTER ({_CALL} AND action = 'edit' AND result <> 'failed')) AS edited,
            flatten(list(flags) FILTER ({_CALL} AND flags <> [])) AS flags,
            arg_max((what, result), (at_us, seq))
                FILTER ({_CALL} AND action = 'verify') AS last_check
        FROM events WHERE repo <> '' GROUP BY run, repo
    )
    FROM work JOIN ends USING (run) LEFT JOIN repeats USING (run, repo) ORDER BY closed, run, repo"""


def build_episodes(db: Database, runs: Sequence[str], first_seq: int, last_seq: int) -> list[Episode]:
    """Of those runs that have closed. The seqs enclose their events, so little of the journal is read."""
    found = run(db, _STORIES, {"runs": json.dumps(runs), "first_seq": first_seq, "last_seq": last_seq})
    names = [column[0] for column in found.description]
    return [_episode(dict(zip(names, row, strict=True))) for row in found.fetchall()]


def _episode(story: dict[str, Any]) -> Episode:
    key = json.dumps([story["run"], story["repo"]])
    return Episode(
        id=f"episode-{hashlib.sha256(key.encode()).hexdigest()[:16]}",
        run=story["run"],
        harness=story["harness"],
        repo=story["repo"],
        outcome=story["outcome"],
        closed_at=to_datetime(story["closed"]),
        text=_text(story),
    )


def _text(story: dict[str, Any]) -> str:
    branch = f" on {clipped(story['branch'], 80)}" if story["branch"] else ""
    # A close without an outcome comes only after a silence, which was no work.
    ended = story["closed"] if story["outcome"] else story["last_active"]
    minutes = counted(max(1, round((ended - story["began"]) / MINUTE)), "minute")
    reason = f" ({clipped(story['reason'], 120)})" if story["reason"] else ""
    lines = [
        f"{clipped(story['harness'], 80)} worked{branch} for {minutes}, until {minute_of(ended)}.",
        f"Outcome: {story['outcome'] or 'not recorded'}{reason}. "
        f"{counted(story['calls'], 'call')}, {story['failed']:,} failed.",
    ]
    if story["last_check"]:
        lines.append(f"Last check: {clipped(story['last_check'][0], 60)}, {story['last_check'][1]}.")
    if story["repeated"] and story["repeated"][0] >= _NOTABLE_REPEATS:
        lines.append(f"One call of {clipped(story['repeated'][1], 60)} failed {story['repeated'][0]} times.")
    if story["flags"]:
        lines.append(f"Flags: {', '.join(sorted(set(story['flags']))[:12])}.")
    if edited := Counter(story["edited"]):
        paths = sorted(edited, key=lambda path: (-edited[path], path))
        more = f" and {len(paths) - _MOST_NAMED:,} more" if len(paths) > _MOST_NAMED else ""
        lines.append(f"Edited: {', '.join(clipped(path, 120) for path in paths[:_MOST_NAMED])}{more}.")
    return "\n".join(lines)


def minute_of(time: int) -> str:
    return format_time(time - time % MINUTE)
