"""Working the graph out again from its sources, and holding the stored one against that."""

from collections.abc import Callable
from datetime import datetime

from aggregates.admission import admitting
from fleet_memory.derive.admit import mark_stale
from fleet_memory.derive.lookups import STALE_RUNS
from fleet_memory.graph.edges import graph_edges
from harness_policy.models import Model
from harness_policy.store.sql import Database, scalar, transaction
from harness_policy.times import to_datetime

_MOST_NAMED = 20
_COMPARED = 'edge, "from", "to", since_us, until_us, run'

# `source_pruned` is left out, so pruning the journal keeps the digest.
_DIGEST = """
    SELECT sha256(coalesce(array_to_string(list_sort(list(hash)), ''), '')) FROM (
        SELECT sha256(to_json("from") || array_to_string(
            list_sort(list(json_array(edge, "to", since_us, until_us, detail)::VARCHAR)), '')) AS hash
        FROM rebuilt GROUP BY "from")"""

_NODES = """
    SELECT split_part(node, ':', 1), count(*)
    FROM (SELECT "from" AS node FROM rebuilt UNION SELECT "to" FROM rebuilt) GROUP BY 1 ORDER BY 1"""


class EdgeDifference(Model):
    """An edge that only the stored graph has, or only the rebuilt one."""

    missing: bool
    """The sources give this edge and the store lacks it. Otherwise it is the other way round."""
    edge: str
    from_node: str
    to_node: str
    since: datetime
    until: datetime | None


class Rebuild(Model):
    """The result of comparing the stored graph with a rebuilt one."""

    digest: str
    """Of the graph that the sources give."""
    ok: bool
    """Whether the stored graph is that graph now."""
    nodes: dict[str, int]
    edges: dict[str, int]
    source_pruned: int
    differing: int
    """How many edges were missing or wrong before any repair."""
    differences: list[EdgeDifference]
    """The first few."""


def check_graph(db: Database, *, deriving: bool) -> Rebuild:
    """Changes nothing. While something else is `deriving`, the runs that it has yet to reach are excused."""
    with transaction(db):
        db.execute(f"CREATE OR REPLACE TEMP TABLE rebuilt AS {graph_edges(afresh=True)}")
        db.execute(f"""
            CREATE OR REPLACE TEMP TABLE differing AS
            SELECT {_COMPARED}, bool_and(sourced) AS missing FROM (
                SELECT {_COMPARED}, true AS sourced FROM rebuilt
                UNION ALL SELECT {_COMPARED}, false FROM ({graph_edges()})
            ) WHERE NOT ({deriving} AND run IN ({STALE_RUNS}))
            GROUP BY {_COMPARED} HAVING min(sourced) = max(sourced)""")
    named = db.execute(f"FROM differing ORDER BY ALL LIMIT {_MOST_NAMED}").fetchall()
    result = Rebuild(
        digest=scalar(db, _DIGEST),
        ok=not named,
        nodes=dict(db.execute(_NODES).fetchall()),
        edges=dict(db.execute("SELECT edge, count(*) FROM rebuilt GROUP BY 1 ORDER BY 1").fetchall()),
        source_pruned=scalar(db, "SELECT count(*) FROM rebuilt WHERE source_pruned"),
        differing=scalar(db, 'SELECT count(DISTINCT (edge, "from", "to")) FROM differing'),
        differences=[
            EdgeDifference(
                missing=missing,
                edge=edge,
                from_node=start,
                to_node=end,
                since=to_datetime(since),
                until=None if until is None else to_datetime(until),
            )
            for edge, start, end, since, until, _, missing in named
        ],
    )
    db.execute("DROP TABLE rebuilt")
    return result


def rebuild_graph(db: Database, derive: Callable[[], None], *, deriving: bool) -> Rebuild:
    """As `check_graph`, then mark the runs that differ as stale, for `derive` to work off."""
    derive()
    found = check_graph(db, deriving=deriving)
    if found.ok:
        return found
    with admitting(db):
        mark_stale(db, "run IN (SELECT run FROM differing)")
    derive()
    return check_graph(db, deriving=deriving).model_copy(
        update={"differing": found.differing, "differences": found.differences}
    )
