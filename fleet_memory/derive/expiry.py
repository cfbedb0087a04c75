"""Which rows of the journal have expired, and forgetting what they were derived from."""

from aggregates.pruning import Pruner
from harness_policy.store.sql import run, scalar
from harness_policy.times import DAY

EXPIRED = "expired"
"""The temporary table that `choose_expired` fills."""

_GRACE = DAY
"""How long past their time the rows of a run that went on are kept."""

_GOES_ON = "run IN (SELECT run FROM run_extents WHERE until >= $before)"

_ROOTS_WITH_OBSERVATIONS = """
    SELECT coalesce(root, "session") FROM (SELECT DISTINCT "session" FROM observations)
    LEFT JOIN subagents USING ("session")"""

_SOURCES = (
    f"DELETE FROM observations WHERE at_us < $before + {_GRACE} AND id IN (SELECT id FROM {EXPIRED})",
    f"DELETE FROM stand_ins WHERE id IN (SELECT id FROM {EXPIRED})",
    f"""DELETE FROM subagents WHERE root IN (SELECT "session" FROM {EXPIRED}) AND root NOT IN (
           {_ROOTS_WITH_OBSERVATIONS})""",
)


def choose_expired(pruner: Pruner) -> int:
    """Choose the next batch of rows, and give their number."""
    query = f"""
        CREATE OR REPLACE TEMP TABLE {EXPIRED} AS
        SELECT seq, id, run, "session" FROM journal WHERE seq IN (
            SELECT seq FROM journal
            WHERE time_us < $before AND (time_us < $before - {_GRACE} OR NOT {_GOES_ON})
            ORDER BY time_us LIMIT {pruner.rows_at_once})"""
    return int(scalar(pruner.db, query, {"before": pruner.before}))


def forget_sources(pruner: Pruner) -> None:
    """Of the chosen rows. Call it in the transaction that deletes them."""
    for step in _SOURCES:
        run(pruner.db, step, {"before": pruner.before})


def prune_runs(pruner: Pruner) -> None:
    """Each step goes by what the earlier ones have left."""
    pruner.delete("presences", f"until < $before AND NOT {_GOES_ON} OR until < $before - {_GRACE}")
    pruner.delete("hooked_turn_ends", f"at_us < $before - {_GRACE}")
    pruner.delete("run_extents", "until < $before")
    pruner.delete(
        "session_tails",
        f"""last_at < $before AND "session" NOT IN ({_ROOTS_WITH_OBSERVATIONS})""",
    )
    pruner.delete("session_ties", "tied_us < $before AND run NOT IN (SELECT run FROM run_extents)")
    pruner.delete("ledger_runs", f"closed_us < $before - {_GRACE}")
    pruner.delete("ledger_lines", "at_us < $before AND run NOT IN (SELECT run FROM ledger_runs)")
