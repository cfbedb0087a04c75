"""One node: its edges by kind, a page at a time, and the notes that rules left on it."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Literal

from fleet_memory.graph.edges import Repos, graph_edges, near_values, within
from harness_policy.models import Model
from harness_policy.nodes import Node
from harness_policy.store.sql import Database, run
from harness_policy.times import to_datetime

_MOST_NOTES = 20

FiresOn = Callable[[Database, Node, Repos, int], Sequence[tuple[str, str, str, int, str, int]]]
"""Gives the latest fires on a node: each one's id, rule, level, time and message, and their total."""


class Neighbor(Model):
    """The node at the other end of an edge."""

    node: str
    since: datetime
    until: datetime | None
    detail: str
    source_pruned: bool


class EdgeGroup(Model):
    """A page of a node's edges of one kind and direction."""

    edge: str
    direction: Literal["out", "in"]
    """`out` if the edges leave the node that was asked about."""
    total: int
    neighbors: list[Neighbor]
    """Newest first."""
    next_offset: int | None


class Annotation(Model):
    """A note that a rule's fire left on a node."""

    fire_id: str
    rule: str
    level: str
    at: datetime
    message: str


class Neighborhood(Model):
    """A node with its edges and annotations."""

    node: str
    groups: list[EdgeGroup]
    annotations: list[Annotation]
    """The latest few, newest first."""
    annotation_total: int


def neighborhood(
    db: Database,
    node: Node,
    fires_on: FiresOn,
    *,
    edge: str | None = None,
    offset: int = 0,
    limit: int,
    repos: Repos = None,
) -> Neighborhood:
    """`offset` and `limit` apply to each group. A node outside `repos` looks like one that does not exist."""
    visible, values = within(repos)
    values |= near_values(node) | {"edge": edge}
    page = f"[{offset + 1}:{offset + limit}]"
    rows = run(
        db,
        f"""SELECT edge, if("from" = $node, 'out', 'in') AS direction, count(*), list(
                (if("from" = $node, "to", "from"), since_us, until_us, detail, source_pruned)
                ORDER BY since_us DESC, "from", "to"){page}
            FROM ({graph_edges(near=node, visible=visible)})
            WHERE $node IN ("from", "to") {"AND edge = $edge" if edge else ""}
            GROUP BY edge, direction ORDER BY direction, edge""",
        values,
    ).fetchall()
    groups = [
        EdgeGroup(
            edge=kind,
            direction=direction,
            total=total,
            neighbors=[_neighbor(*each) for each in found],
            next_offset=offset + limit if offset + limit < total else None,
        )
        for kind, direction, total, found in rows
    ]
    notes = fires_on(db, node, repos, _MOST_NOTES)
    return Neighborhood(
        node=node.id,
        groups=groups,
        annotations=[
            Annotation(fire_id=fire, rule=rule, level=level, at=to_datetime(time), message=message)
            for fire, rule, level, time, message, _ in notes
        ],
        annotation_total=notes[0][-1] if notes else 0,
    )


def _neighbor(node: str, since: int, until: int | None, detail: str, source_pruned: bool) -> Neighbor:
    return Neighbor(
        node=node,
        since=to_datetime(since),
        until=None if until is None else to_datetime(until),
        detail=detail,
        source_pruned=source_pruned,
    )
