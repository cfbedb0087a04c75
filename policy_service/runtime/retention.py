"""Forgetting what is older than `journal_retention`. Only the service does this.

A run goes as a whole, with all that it was derived from, so that deriving again neither revives nor renames
it. The owner of each table does its share.
"""

import logging

from aggregates.admission import admitting
from aggregates.pruning import Pruner
from fleet_memory.derive.expiry import EXPIRED, choose_expired, forget_sources, prune_runs
from fleet_memory.graph.edges import carry_edges, gather_edges
from fleet_memory.ingest.editions import forget_gone_files
from harness_policy.store.sql import Database
from harness_policy.times import format_time
from policy_engine.live.actions import prune_actions

_log = logging.getLogger(__name__)

_ROWS_A_TURN = 10_000


def prune(db: Database, before: int) -> int:
    """Delete what is from before that time, in short writes. Returns how many journal rows that was."""
    pruner, pruned = Pruner(db, before, _ROWS_A_TURN), 0
    # Choosing rows blocks no writer. A seq is never given twice, so the choice cannot come to mean others.
    while choose_expired(pruner):
        gather_edges(db, f"SELECT run FROM {EXPIRED}", before)
        with admitting(db):
            carry_edges(db)
            forget_sources(pruner)
            pruned += pruner.delete_events(f"SELECT seq FROM {EXPIRED}")
    pruner.delete_ticks_and_removed_rows()
    prune_runs(pruner)
    prune_actions(pruner)
    forget_gone_files(db, before)
    if pruned:
        _log.info("journal pruned", extra={"rows": pruned, "before": format_time(before)})
    return pruned
