"""Forgetting what is older than `journal_retention`. Only the service does this.

A run goes as a whole, with all that it was derived from, so that deriving again neither revives nor renames
it. Fires, holds and rule versions stay: cooldowns and shadow clocks are read from them.
"""

import logging

from aggregates.admission import admitting
from fleet_memory.graph.edges import carry_edges, gather_edges
from fleet_memory.ingest.editions import forget_gone_files
from harness_policy.store.sql import Database, run, scalar
from harness_policy.times import DAY, format_time

_log = logging.getLogger(__name__)

_ROWS_A_TURN = 10_000
_GRACE = DAY
"""How long past their time the rows of a run that went on are kept."""

_EXPIRED = """time_us < $before AND (
    time_us < $before - $grace OR run NOT IN (SELECT run FROM run_extents WHERE until >= $before))"""

_OTHERS = {
    "superseded": "time_us < $before",
    "live_ticks": "time_us < $before",
    "presences": "until < $before AND run NOT IN (SELECT run FROM run_extents WHERE until >= $before)"
    " OR until < $before - $grace",
    "run_extents": "until < $before",
    "session_ties": "tied_us < $before AND run NOT IN (SELECT run FROM run_extents)",
    "ledger_runs": "closed_us < $before - $grace",
    "ledger_lines": "at_us < $before AND run NOT IN (SELECT run FROM ledger_runs)",
    "actions": """state <> 'pending' AND created_us < $before
        AND fire_id NOT IN (SELECT fire_id FROM holds WHERE ended_us IS NULL OR ended_us >= $before)""",
}

_DOOMED = f"""
    CREATE OR REPLACE TEMP TABLE doomed AS
    SELECT seq, id, run, "session" FROM journal WHERE seq IN (
        SELECT seq FROM journal WHERE {_EXPIRED} ORDER BY time_us LIMIT {_ROWS_A_TURN})"""

_FORGET = (
    "UPDATE pruning SET unread_before_us = $before WHERE unread_before_us < $before",
    "DELETE FROM observations WHERE at_us < $before + $grace AND id IN (SELECT id FROM doomed)",
    "DELETE FROM stand_ins WHERE id IN (SELECT id FROM doomed)",
    """DELETE FROM subagents WHERE root IN (SELECT "session" FROM doomed) AND root NOT IN (
           SELECT coalesce(root, "session") FROM (SELECT DISTINCT "session" FROM observations)
           LEFT JOIN subagents USING ("session"))""",
)


def prune(db: Database, before: int) -> int:
    """Delete what is from before that time, in short writes. Returns how many journal rows that was."""
    values, pruned = {"before": before, "grace": _GRACE}, 0
    # Choosing rows needs no write. A seq is never given twice, so the choice cannot come to mean others.
    while scalar(db, _DOOMED, values):
        gather_edges(db, "SELECT run FROM doomed", before)
        with admitting(db):
            _note(db, before)
            carry_edges(db)
            for step in _FORGET:
                run(db, step, values)
            pruned += scalar(
                db, "DELETE FROM journal WHERE time_us < $before AND seq IN (SELECT seq FROM doomed)", values
            )
    for table, expired in _OTHERS.items():
        chosen = f"SELECT rowid FROM {table} WHERE {expired} LIMIT {_ROWS_A_TURN}"
        while scalar(db, f"SELECT count(*) FROM ({chosen})", values):
            with admitting(db):
                _note(db, before)
                run(db, f"DELETE FROM {table} WHERE rowid IN ({chosen})", values)
    forget_gone_files(db, before)
    if pruned:
        _log.info("journal pruned", extra={"rows": pruned, "before": format_time(before)})
    return pruned


def _note(db: Database, before: int) -> None:
    run(db, "UPDATE pruning SET before_us = $before WHERE before_us < $before", {"before": before})
