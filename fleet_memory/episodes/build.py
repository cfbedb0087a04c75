"""Building the episodes of closed runs, and keeping a provider in step with them."""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

from aggregates.admission import admitting
from aggregates.journal import MAX_CLOCK_SKEW
from aggregates.pruning import pruning
from fleet_memory.episodes.episode import Episode, Provider
from fleet_memory.graph.why.runs import WHAT
from fleet_memory.wrapper import Item
from harness_policy.store.sql import Database, run, stage
from harness_policy.text import clipped, counted
from harness_policy.times import MINUTE, format_time, to_datetime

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

RUNS_A_STEP = 250

_SHAPE = {
    "provider": "VARCHAR", "run": "VARCHAR", "last_seq": "BIGINT", "closed_us": "BIGINT", "id": "VARCHAR",
    "repo": "VARCHAR", "outcome": "VARCHAR",
}  # fmt: skip
_CLOSES = "SELECT run, min(at_us) AS closed_us FROM journal WHERE type = 'closed' AND run <> '' GROUP BY run"
_DUE = f"""
    SELECT run, first_seq, last_seq, closed_us FROM ({_CLOSES}) JOIN (
        SELECT run, min(seq) AS first_seq, max(seq) AS last_seq FROM journal
        WHERE kind = 'run_event' GROUP BY run
    ) USING (run) LEFT JOIN (
        SELECT run, max(last_seq) AS told FROM episode_ledger WHERE provider = $provider GROUP BY run
    ) USING (run)
    WHERE closed_us >= $before AND last_seq > coalesce(told, 0)
    ORDER BY closed_us DESC, run LIMIT $most"""
# A run that has lost its close, other than to pruning, was renamed or has gone on.
_STALE = f"""
    SELECT DISTINCT run FROM episode_ledger WHERE provider = $provider AND (closed_us < $before
        OR closed_us > $whole_from
            AND run NOT IN (SELECT run FROM ({_CLOSES})))
    LIMIT $most"""
_OF_RUNS = "FROM episode_ledger WHERE provider = $provider AND run IN (SELECT unnest($runs::JSON::VARCHAR[]))"


def _build_episodes(db: Database, runs: Sequence[str], first_seq: int, last_seq: int) -> list[Episode]:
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


def hand_over(db: Database, provider: Provider, before: int) -> bool:
    """One step: record the latest runs that it lacks, forget what closed `before`. Whether more may be left.

    The ledger is written last, so a step that is cut short is only done again.
    """
    values: dict[str, object] = {"provider": provider.name, "before": before, "most": RUNS_A_STEP}
    values["whole_from"] = pruning(db).before + MAX_CLOCK_SKEW
    stale = [name for (name,) in run(db, _STALE, values).fetchall()]
    due = {name: rest for name, *rest in run(db, _DUE, values).fetchall()}
    if not stale and not due:
        return False
    firsts, lasts = [each[0] for each in due.values()], [each[1] for each in due.values()]
    episodes = _build_episodes(db, list(due), min(firsts), max(lasts)) if due else []
    values["runs"] = json.dumps([*stale, *due])
    earlier = {each for (each,) in run(db, f"SELECT id {_OF_RUNS} AND id <> ''", values).fetchall()}
    if gone := sorted(earlier - {episode.id for episode in episodes}):
        provider.forget(gone)
    if episodes:
        provider.record(episodes)
    told = [(each.run, each.id, each.repo, each.outcome) for each in episodes]
    told += [(name, "", "", "") for name in due.keys() - {each.run for each in episodes}]
    rows = [
        dict(zip(_SHAPE, (provider.name, name, *due[name][1:], *rest), strict=True)) for name, *rest in told
    ]
    stage(db, "told_episodes", rows, _SHAPE)
    with admitting(db):
        run(db, f"DELETE {_OF_RUNS}", values)
        db.execute("INSERT INTO episode_ledger BY NAME FROM told_episodes")
    return RUNS_A_STEP in (len(stale), len(due))


def recall_episodes(
    db: Database, provider: Provider, query: str, repos: Sequence[str], *, limit: int, seconds: float
) -> list[Item]:
    """Only an item's text is the provider's. What it was never given for one of `repos` is dropped."""
    if not repos or not (texts := provider.recall(query, repos, limit, seconds)):
        return []
    rows = run(
        db,
        """SELECT id, repo, outcome, run FROM episode_ledger
           WHERE provider = $provider AND id <> '' AND id IN (SELECT unnest($ids::JSON::VARCHAR[]))""",
        {"provider": provider.name, "ids": json.dumps([each for each in texts if each.isascii()])},
    ).fetchall()
    known = {
        name: Item(
            id=name, kind="episode", scope=f"project:{repo}", status=outcome, source=source, text=texts[name]
        )
        for name, repo, outcome, source in rows
        if repo in repos
    }
    return [known[name] for name in texts if name in known][:limit]
