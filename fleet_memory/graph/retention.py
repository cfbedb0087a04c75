"""Keeping edges past the journal's pruning, until `[graph] retention` is over too."""

from aggregates.admission import admitting
from aggregates.journal import MAX_CLOCK_SKEW
from aggregates.sql import Database, run, scalar
from fleet_memory.graph.edges import journal_edges

_ROWS_A_TURN = 10_000

_EXPIRED = {
    "carried_edges": "coalesce(until_us, since_us) < $before",
    "synced_edges": "coalesce(until_us, if(edge = 'depends_on', NULL, since_us)) < $before",
}


def gather_edges(db: Database, runs: str, before: int) -> None:
    """Find what pruning up to `before` could take from the runs of the query `runs`, and from the queues.

    This is the slow half, and needs no turn. It reads the calls, since a run may not be derived yet.
    """
    edges = journal_edges(afresh=True, runs=f"run <> '' AND run IN ({runs})")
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
