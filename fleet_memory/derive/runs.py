"""What follows from one run's own events: its edges to files, and where it is present."""

from collections.abc import Callable

from aggregates.schema import FILES_OF_ACTION
from fleet_memory.derive.reconcile import branch_node, compare, file_node, fingerprint, run_node
from fleet_memory.settings import ABANDONED, IDLE_CLOSE
from harness_policy.store.sql import Database, run
from harness_policy.times import NEVER

_RUN_EVENTS = "(FROM journal WHERE kind = 'run_event' AND at_us BETWEEN $first AND $last)"

# A context is where and as whom a run acted. The steps over all events carry its number, not its strings. The
# numbers follow the strings' order, so they settle ties at one instant alike for any order of import.
_CONTEXTS = f"""
    CREATE OR REPLACE TEMP TABLE contexts AS
    SELECT run, repo, branch, "session", harness, unsupervised, stale_since,
        max(machine) AS machine,
        row_number() OVER (ORDER BY run, repo, branch, "session", harness, unsupervised)::INT AS context,
        dense_rank() OVER (ORDER BY run)::INT AS run_number,
        dense_rank() OVER (ORDER BY run, repo)::INT AS repo_number,
        dense_rank() OVER (ORDER BY run, repo, branch)::INT AS branch_number,
        min(min(at_us)) OVER whole_run AS run_since,
        coalesce(min(min(at_us) FILTER (type = 'closed')) OVER whole_run, {NEVER}) AS closed_at,
        branch NOT IN ('', 'main', 'master', 'trunk') AS off_default,
        {run_node("run")} AS run_node
    FROM {_RUN_EVENTS} JOIN due_runs USING (run)
    GROUP BY run, repo, branch, "session", harness, unsupervised, stale_since
    WINDOW whole_run AS (PARTITION BY run)"""

_ACTS = f"""
    {_RUN_EVENTS} JOIN contexts USING (run, repo, branch, "session", harness, unsupervised)
    WHERE repo <> '' AND type <> 'closed' AND at_us <= closed_at"""

_TOUCHES = f"""
    CREATE OR REPLACE TEMP TABLE touches AS
    FROM (
        SELECT context, repo_number, closed_at, at_us, unnest({FILES_OF_ACTION}) AS path,
            CASE action WHEN 'edit' THEN 'edited' WHEN 'read' THEN 'read' ELSE 'verified' END AS edge
        FROM {_ACTS} AND type = 'tool' AND action IN ('edit', 'read', 'verify') AND result <> 'denied'
            AND (action <> 'edit' OR result <> 'failed')
    ) WHERE path <> ''"""

_FIRST_TOUCHES = f"""
    CREATE OR REPLACE TEMP TABLE first_touches AS
    SELECT context, at_us, edge, path, {file_node("repo", "path")} AS node,
        {fingerprint("run_node", "edge", "node")} AS fingerprint
    FROM (
        SELECT edge, path, min(at_us) AS at_us,
            arg_min(context, at_us::HUGEINT * (1::BIGINT << 32) + context) AS context
        FROM touches GROUP BY repo_number, edge, path
    ) JOIN contexts USING (context)
    WHERE at_us >= stale_since OR closed_at BETWEEN stale_since AND {NEVER - 1}"""

_EDGES = f"""
    SELECT type || ':' || fingerprint AS id, 'graph_event' AS kind, type,
        if(ends, closed_at, first_touches.at_us) AS at_us, edge, run_node AS "from", node AS "to",
        repo, branch, path, [path] AS paths, harness, run, "session", machine,
        (ends, fingerprint) AS ordinal
    FROM first_touches JOIN contexts USING (context),
        (VALUES ('edge_added', false), ('edge_ended', true)) _(type, ends)
    WHERE if(ends, closed_at, first_touches.at_us) BETWEEN stale_since AND {NEVER - 1}"""

_EDGES_PART = """
    JOIN due_runs USING (run)
    WHERE type IN ('edge_added', 'edge_ended') AND at_us >= stale_since
        AND at_us BETWEEN $earliest AND $last"""


def _stays(signs: str, track: str) -> str:
    """Join signs of presence into stays. A sign holds until `expires`, or until the next of its `track`."""
    return f"""
        SELECT context, path, at_us AS since,
            if(is_last, least(expires, cut), lead(least(expires, cut)) OVER along) AS until,
            if(is_last, expires < cut, lead(expires < cut) OVER along) AS lapses
        FROM (
            SELECT *, least(lead(at_us) OVER along, closed_at) AS cut, row_number() OVER along AS step,
                coalesce(lag(place) OVER along <> place OR lag(expires) OVER along < at_us, true) AS is_first,
                coalesce(lead(place) OVER along <> place OR lead(at_us) OVER along > expires, true) AS is_last
            FROM ({signs}) WINDOW along AS (PARTITION BY {track} ORDER BY at_us, context)
            QUALIFY is_first OR is_last
        ) WINDOW along AS (PARTITION BY {track} ORDER BY step) QUALIFY is_first"""


_ON_FILES = _stays(
    """SELECT context, repo_number AS place, path, at_us, at_us + $window AS expires, closed_at
       FROM touches WHERE edge = 'edited'""",
    track="place, path",
)
_ON_BRANCHES = _stays(
    f"""SELECT context, run_number, branch_number AS place, '' AS path, at_us,
            at_us + if(unsupervised, {IDLE_CLOSE}, {ABANDONED}) AS expires, closed_at
        FROM {_ACTS} AND branch <> ''
            AND run_number IN (SELECT run_number FROM contexts WHERE off_default)""",
    track="run_number",
)

_STALE_PRESENCES = (
    "presences.run = due_runs.run AND presences.until >= stale_since AND presences.until >= $earliest"
)
_CHANGED_NODES = f"""
    CREATE OR REPLACE TEMP TABLE changed_nodes AS
    SELECT node, min(greatest(since, stale_since)), max(until), count(*), NULL::BIGINT
    FROM (FROM presences UNION ALL FROM new_presences) presences
    JOIN due_runs ON {_STALE_PRESENCES} GROUP BY node"""

_NEW_PRESENCES = f"""
    CREATE OR REPLACE TEMP TABLE new_presences AS
    SELECT if(path = '', {branch_node("repo", "branch")}, {file_node("repo", "path")}), run, since,
        until, lapses, run_since, harness, "session", unsupervised, repo, branch, path, machine
    FROM (({_ON_FILES}) UNION ALL ({_ON_BRANCHES})) JOIN contexts USING (context)
    WHERE since < until AND until >= stale_since AND (path <> '' OR off_default)"""


def derive_runs(db: Database, presence_window: int) -> tuple[Callable[[], None], Callable[[], None]]:
    """Derive the runs of the table `due_runs` again, each from its `stale_since` on.

    An event changes nothing that is derived for a time before its own, which is what keeps this local.
    It only reads the store, and gives the writes: that of the edges, then that of presences and stale nodes.
    """
    first, last, earliest = db.execute(
        "SELECT min(first), max(last), min(stale_since) FROM due_runs"
    ).fetchall()[0]
    values = {"first": first, "last": last, "earliest": earliest, "window": presence_window}
    for step in (_CONTEXTS, _TOUCHES, _FIRST_TOUCHES, _NEW_PRESENCES, _CHANGED_NODES, "DROP TABLE touches"):
        run(db, step, values)
    store_edges = compare(db, "derived", _EDGES, _EDGES_PART, values)
    db.execute("DROP TABLE first_touches")

    def store_presences() -> None:
        run(db, f"DELETE FROM presences USING due_runs WHERE {_STALE_PRESENCES}", values)
        db.execute("""INSERT INTO presences FROM new_presences; INSERT INTO stale_nodes FROM changed_nodes;
                      DROP TABLE new_presences""")

    return store_edges, store_presences
