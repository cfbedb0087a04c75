"""Bringing `synced_edges` into line with the synced tables, with an event for each change."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from aggregates.admission import append_events
from aggregates.journal import MAX_CLOCK_SKEW
from fleet_memory.graph.synced.records import PullRequest, RepoUpdate
from fleet_memory.graph.synced.tables import dependency_versions, insert_rows, reversals
from harness_policy.nodes import branch_node, node_id, run_node
from harness_policy.store.sql import Database, run
from harness_policy.times import DAY

_NEWS = DAY
"""After a repo's first sync, a change this recent is dated when it was learnt, so that rules see it live."""


class Edge(NamedTuple):
    """An edge that follows from the synced tables."""

    kind: str
    source: str
    target: str
    since: int
    detail: str = ""


@dataclass(frozen=True)
class Times:
    """The time of a sync, and the limits that retention sets it."""

    now: int
    edges_from: int
    """An older edge is past its retention, and is not added again."""
    events_from: int
    """Likewise for the journal."""


def update_edges(db: Database, update: RepoUpdate, times: Times) -> tuple[int, int]:
    """Gives how many edges were added, and how many ended."""
    repo, advance = update.repo, update.advance
    query = 'SELECT edge, "from", "to", since_us, detail, until_us FROM synced_edges WHERE repo = ?'
    known = {Edge(*row): until for *row, until in db.execute(query, [repo]).fetchall()}
    reverts = list(_reverts(db, repo))
    wanted = [*_of_pulls(repo, update.pulls), *_opened_by_runs(db, repo, known), *reverts]
    keys = {edge[:4] for edge in known}
    fresh = {edge[:4]: edge for edge in wanted if edge.since >= times.edges_from}
    added = [edge for key, edge in fresh.items() if key not in keys]

    ended: dict[Edge, int] = {}
    if advance:
        dropped = {node_id("commit", repo, commit) for commit in advance.dropped}
        for edge, until in known.items():
            if until is None and edge.target in dropped:
                ended[edge] = max(advance.at_us, edge.since)
        begun, over = _dependencies(db, repo, advance.at_us, known)
        added, ended = added + begun, ended | over

    insert_rows(db, "synced_edges", [(*edge[:3], repo, edge.since, None, edge.detail) for edge in added])
    for edge, until in ended.items():
        db.execute(
            """UPDATE synced_edges SET until_us = ?
               WHERE edge = ? AND "from" = ? AND "to" = ? AND since_us = ?""",
            [until, *edge[:4]],
        )
    changes = [("edge_ended", *each) for each in ended.items()]
    _announce(db, update, times, changes + [("edge_added", edge, edge.since) for edge in added])
    return len(added), len(ended)


def _of_pulls(repo: str, pulls: Sequence[PullRequest]) -> Iterator[Edge]:
    for pull in pulls:
        node = node_id("pull_request", repo, pull.number)
        yield Edge("opened", branch_node(repo, pull.branch), node, pull.created_us)
        if pull.merge_commit:
            yield Edge("merged_as", node, node_id("commit", repo, pull.merge_commit), pull.merged_us)
        for review in pull.reviews:
            yield Edge("reviewed", node_id("harness", review.reviewer), node, review.at_us, review.state)


def _opened_by_runs(db: Database, repo: str, known: dict[Edge, int | None]) -> Iterator[Edge]:
    """The run that last acted on the branch when it was opened. Its events may be imported later."""
    rows = run(
        db,
        """SELECT "number", created_us, first(run ORDER BY at_us > created_us, abs(at_us - created_us), run)
           FROM synced_pulls pull JOIN journal USING (repo, branch)
           WHERE repo = $repo AND "type" = 'tool' AND run <> ''
               AND at_us BETWEEN created_us - $skew AND created_us + $skew
           GROUP BY ALL ORDER BY 1""",
        {"repo": repo, "skew": MAX_CLOCK_SKEW},
    ).fetchall()
    tied = {edge.target for edge in known if edge.kind == "opened" and edge.source.startswith("run:")}
    for number, created, name in rows:
        if (node := node_id("pull_request", repo, number)) not in tied:
            yield Edge("opened", run_node(name), node, created)


def _reverts(db: Database, repo: str) -> Iterator[Edge]:
    query = 'SELECT target, "commit", at_us FROM synced_reverts WHERE repo = ? ORDER BY ALL'
    for target, commit, at in db.execute(query, [repo]).fetchall():
        yield Edge("reverted_by", node_id("commit", repo, target), node_id("commit", repo, commit), at)
    for each in reversals(db, repo):
        pull = node_id("pull_request", repo, each.pull)
        yield Edge("reverted_by", pull, node_id("commit", repo, each.commit), each.at_us)


def _dependencies(
    db: Database, repo: str, at: int, known: dict[Edge, int | None]
) -> tuple[list[Edge], dict[Edge, int]]:
    """Those that begin, and those that end. A new version is a new edge."""
    edges = {edge: until for edge, until in known.items() if edge.kind == "depends_on"}
    # Commits' times need not rise, and two edges to one dependency may not start together.
    at = max([at, *(until or edge.since + 1 for edge, until in edges.items())])
    before = {(edge.target, edge.detail): edge for edge, until in edges.items() if until is None}
    after = [
        (node_id("dependency", *name.split("/", 1)), version)
        for name, version in dependency_versions(db, repo).items()
    ]
    source = node_id("repo", repo)
    begun = [
        Edge("depends_on", source, to, at, version) for to, version in after if (to, version) not in before
    ]
    return begun, {before[key]: at for key in sorted(before.keys() - after)}


def _announce(db: Database, update: RepoUpdate, times: Times, changes: list[tuple[str, Edge, int]]) -> None:
    """The events name no run or harness: a rule must not hold one for what a forge says."""
    events = {}
    for event_type, edge, at in changes:
        name = f"synced:{event_type}:{hashlib.sha256(json.dumps(edge[:4]).encode()).hexdigest()[:24]}"
        is_news = update.previous and at >= times.now - _NEWS
        if at >= times.events_from:
            events[name] = {
                "id": name,
                "kind": "graph_event",
                "type": event_type,
                "at_us": times.now if is_news else min(at, times.now),
                "edge": edge.kind,
                "from": edge.source,
                "to": edge.target,
                "repo": update.repo,
            }
    if events:
        append_events(db, list(events.values()), "native")
