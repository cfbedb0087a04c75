"""Keeping a provider in step with the journal, and serving only what it was given."""

import json
from collections.abc import Sequence

from aggregates.admission import admitting
from aggregates.journal import MAX_CLOCK_SKEW
from aggregates.sql import Database, run
from fleet_memory.derive.staging import stage
from fleet_memory.episodes.build import build_episodes
from fleet_memory.episodes.episode import Provider
from fleet_memory.wrapper import Item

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
        OR closed_us > (SELECT max(before_us) FROM pruning) + $skew
            AND run NOT IN (SELECT run FROM ({_CLOSES})))
    LIMIT $most"""
_OF_RUNS = "FROM episode_ledger WHERE provider = $provider AND run IN (SELECT unnest($runs::JSON::VARCHAR[]))"


def hand_over(db: Database, provider: Provider, before: int) -> bool:
    """One step: record the latest runs that it lacks, forget what closed `before`. Whether more may be left.

    The ledger is written last, so a step that is cut short is only done again.
    """
    values: dict[str, object] = {"provider": provider.name, "before": before, "skew": MAX_CLOCK_SKEW}
    values["most"] = RUNS_A_STEP
    stale = [name for (name,) in run(db, _STALE, values).fetchall()]
    due = {name: rest for name, *rest in run(db, _DUE, values).fetchall()}
    if not stale and not due:
        return False
    firsts, lasts = [each[0] for each in due.values()], [each[1] for each in due.values()]
    episodes = build_episodes(db, list(due), min(firsts), max(lasts)) if due else []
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
