"""The graph's edges, as SQL over the journal, `carried_edges` and `synced_edges`.

A run's edge holds from the first event that shows it until the run's first `closed`. No edge has a count or a
latest time, so finding part of its events again, or losing the later ones, never changes it.
"""

import json
from collections.abc import Collection
from dataclasses import dataclass

from aggregates.admission import admitting
from aggregates.journal import MAX_CLOCK_SKEW
from aggregates.schema import FILES_OF_ACTION
from fleet_memory.derive.reconcile import IS_DERIVED_ID, branch_node, encoded, file_node, run_node
from harness_policy.nodes import Node
from harness_policy.store.sql import Database, run, scalar

_FILE_EDGES = "('read', 'edited', 'verified')"

EDGE_OF_CALL = """CASE WHEN type <> 'tool' OR result = 'denied' THEN NULL
    WHEN action = 'edit' AND result <> 'failed' THEN 'edited'
    WHEN action = 'read' THEN 'read' WHEN action = 'verify' THEN 'verified' END"""

_RAN = "type = 'tool' AND result <> 'denied'"

# At an instant with both an `edge_added` and an `edge_ended`, a queue stays as it was.
_QUEUED = """
    WITH signs AS (
        SELECT "from", "to", repo, at_us, type = 'edge_added' AS adds, false AS carried FROM journal
        WHERE edge = 'queued' AND type IN ('edge_added', 'edge_ended') AND "from" <> '' AND "to" <> ''
        UNION ALL
        SELECT "from", "to", repo, unnest([since_us, until_us]), unnest([true, false]), true
        FROM carried_edges WHERE edge = 'queued'
    ), turns AS (
        SELECT "from", "to", at_us, max(repo) AS repo, bool_and(adds) AS adds, bool_and(carried) AS carried
        FROM signs WHERE at_us IS NOT NULL GROUP BY "from", "to", at_us HAVING min(adds) = max(adds)
    ), changes AS (
        FROM turns QUALIFY adds <> lag(adds, 1, false) OVER (PARTITION BY "from", "to" ORDER BY at_us)
    )
    SELECT 'queued' AS edge, "from", "to", repo, '' AS run, at_us AS since_us,
        lead(at_us) OVER (PARTITION BY "from", "to" ORDER BY at_us) AS until_us, carried
    FROM changes QUALIFY adds"""

_ROWS_A_TURN = 10_000

_EXPIRED = {
    "carried_edges": "coalesce(until_us, since_us) < $before",
    "synced_edges": "coalesce(until_us, if(edge = 'depends_on', NULL, since_us)) < $before",
}

Repos = Collection[str] | None
"""The repos that a caller may see; None for the operator, who sees all. What names no repo is in none."""


@dataclass(frozen=True)
class _Link:
    """How a run's events tie it to nodes of one kind."""

    kind: str
    edge: str
    name: str
    """The last part of the node's key. An event for which it is empty gives no edge."""
    node: str
    """The node's id, from `name`, `repo` and `adapter`."""
    when: str = "true"


def _named(kind: str, edge: str, name: str, when: str = "true") -> _Link:
    return _Link(kind, f"'{edge}'", name, f"'{kind}:' || {encoded('name')}", when)


_IS_SHELL = "(programs <> [] AND NOT regexp_matches(programs[1], '^(skill|agent):'))"
_IS_SKILL = "(programs <> [] AND programs[1] ^@ 'skill:')"
_LINKS = (
    _named("harness", "spawned", "harness"),
    _named("trigger", "triggered_by", '"trigger"', "type = 'opened'"),
    _named("repo", "in_repo", "repo"),
    _named("tool", "ran", "unnest(programs)", f"{_RAN} AND {_IS_SHELL}"),
    _named("tool", "ran", "tool", f"{_RAN} AND NOT {_IS_SHELL}"),
    _named("skill", "loaded", "unnest(programs)[7:]", f"{_RAN} AND {_IS_SKILL} AND result <> 'failed'"),
    _Link("branch", "'on_branch'", "branch", branch_node("repo", "name"), "repo <> ''"),
    _Link(
        "session",
        "'recorded'",
        '"session"',
        f"'session:' || {encoded('adapter')} || '/' || {encoded('name')}",
        '"session" <> run',
    ),
)
_TOUCH = _Link(
    "file",
    EDGE_OF_CALL,
    f"unnest({FILES_OF_ACTION})",
    file_node("repo", "name"),
    "repo <> '' AND paths <> []",
)


def _journal_edges(*, afresh: bool, runs: str = "run <> ''", near: Node | None = None) -> str:
    """A query for the edges from the journal, past or present: the columns of `carried_edges`, and `carried`.

    An edge has a row for each repo in which it was seen. `runs` is a condition on `run`. With `near`, which
    needs the values of `near_values`, the query may leave out edges that do not touch that node. `afresh`
    works the edges to files out from the calls, where otherwise the derived events are believed.
    """
    far = near.kind if near and near.kind != "run" else None
    if near and not far:
        runs += " AND run = $name"
    narrowing = "name = $name" if far else "name <> ''"
    parts = [_linked(link, runs, narrowing) for link in _LINKS if far in (None, link.kind)]
    if far in (None, "file"):
        stored = _stored_touches(runs + (" AND path = $name" if far else ""))
        if afresh:
            given = f"FROM ({stored}) WHERE given"
            parts.append(
                f'FROM ({_linked(_TOUCH, runs, narrowing)}) ANTI JOIN ({given}) USING (edge, "from", "to")'
            )
            stored = given
        parts.append(f"SELECT * EXCLUDE (given) FROM ({stored})")
    parts.append(f"""
        SELECT * REPLACE (coalesce(until_us, closed_at) AS until_us), true AS carried
        FROM carried_edges LEFT JOIN closes USING (run)
        WHERE {runs} {'AND $node IN ("from", "to")' if near else ""}""")
    return f"""
        WITH closes AS (SELECT run, min(at_us) AS closed_at FROM journal WHERE type = 'closed' GROUP BY run)
        SELECT edge, "from", "to", repo, run, min(since_us) AS since_us, max(until_us) AS until_us,
            bool_and(carried) AS carried
        FROM ({" UNION ALL BY NAME ".join(f"({part})" for part in parts)})
        GROUP BY edge, "from", "to", repo, run HAVING min(since_us) IS NOT NULL
        UNION ALL ({_QUEUED})"""


def graph_edges(*, afresh: bool = False, near: Node | None = None, visible: str = "true") -> str:
    """A query for the graph: `edge`, `from`, `to`, `run`, `since_us`, `until_us`, `detail`, `source_pruned`.

    `visible` is a condition on `repo`. The rest is as for `_journal_edges`.
    """
    return f"""
        SELECT edge, "from", "to", run, min(since_us) AS since_us, max(until_us) AS until_us, '' AS detail,
            bool_and(carried) AS source_pruned
        FROM ({_journal_edges(afresh=afresh, near=near)}) WHERE {visible}
        GROUP BY edge, "from", "to", run, if(edge = 'queued', since_us, 0)
        UNION ALL
        SELECT edge, "from", "to", '', since_us, until_us, detail, false FROM synced_edges WHERE {visible}"""


def near_values(node: Node) -> dict[str, object]:
    return {"node": node.id, "name": "#".join(node.parts) if node.kind == "run" else node.parts[-1]}


def _linked(link: _Link, runs: str, narrowing: str) -> str:
    ends = (link.node, run_node("run")) if link.kind == "harness" else (run_node("run"), link.node)
    adapter = "adapter" if link.kind == "session" else "''"
    return f"""
        SELECT edge, {ends[0]} AS "from", {ends[1]} AS "to", repo, run, since_us, closed_at AS until_us,
            false AS carried
        FROM (
            SELECT edge, run, repo, adapter, name, min(at_us) AS since_us FROM (
                SELECT {link.edge} AS edge, run, repo, {adapter} AS adapter, {link.name} AS name, at_us
                FROM journal WHERE kind = 'run_event' AND {runs} AND {link.when}
            ) WHERE {narrowing} AND edge IS NOT NULL GROUP BY ALL
        ) LEFT JOIN closes USING (run) WHERE coalesce(since_us <= closed_at, true)"""


def _stored_touches(condition: str) -> str:
    """`given` marks an edge whose events came from another store's export. They are sources here."""
    events = f"""SELECT edge, "from", "to", repo, run, type, at_us, origin FROM journal
                 WHERE type IN ('edge_added', 'edge_ended') AND edge IN {_FILE_EDGES} AND {condition}"""
    return f"""
        SELECT edge, "from", "to", repo, run, min(at_us) FILTER (type = 'edge_added') AS since_us,
            min(at_us) FILTER (type = 'edge_ended') AS until_us, false AS carried,
            bool_or(origin = 'native') AS given
        FROM ({events} AND origin = 'derived' UNION ALL {events} AND origin = 'native' AND {IS_DERIVED_ID})
        GROUP BY edge, "from", "to", repo, run"""


def gather_edges(db: Database, runs: str, before: int) -> None:
    """Find what pruning up to `before` could take from the runs of the query `runs`, and from the queues.

    This is the slow half, and needs no turn. It reads the calls, since a run may not be derived yet.
    """
    edges = _journal_edges(afresh=True, runs=f"run <> '' AND run IN ({runs})")
    run(
        db,
        f"CREATE OR REPLACE TEMP TABLE gathered AS FROM ({edges}) WHERE since_us < $latest",
        {"latest": before + MAX_CLOCK_SKEW},
    )


def carry_edges(db: Database) -> None:
    """Keep what `gather_edges` found. Call it in the `admitting` block that deletes the events."""
    db.execute("""
        DELETE FROM carried_edges USING gathered
        WHERE carried_edges.run = gathered.run AND carried_edges.edge = gathered.edge
            AND carried_edges."from" = gathered."from" AND carried_edges."to" = gathered."to"
            AND if(gathered.run = '', carried_edges.since_us = gathered.since_us,
                carried_edges.repo = gathered.repo);
        INSERT INTO carried_edges BY NAME SELECT * EXCLUDE (carried) FROM gathered""")


def expire_edges(db: Database, before: int) -> None:
    """Delete the kept edges that ended before that time, or began before it and never ended."""
    for table, expired in _EXPIRED.items():
        chosen = f"SELECT rowid FROM {table} WHERE {expired} LIMIT {_ROWS_A_TURN}"
        while scalar(db, f"SELECT count(*) FROM ({chosen})", {"before": before}):
            with admitting(db):
                run(db, f"DELETE FROM {table} WHERE rowid IN ({chosen})", {"before": before})


def within(repos: Repos) -> tuple[str, dict[str, object]]:
    """A condition on the column `repo`, and its values."""
    if repos is None:
        return "true", {}
    return "list_contains($repos::JSON::VARCHAR[], repo)", {"repos": json.dumps(sorted(set(repos) - {""}))}
