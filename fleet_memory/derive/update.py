"""Working off what is stale: sessions give runs, runs give edges and presences, presences give collisions.

Each transaction swaps its own notes for those of the next stage, so a later call finishes a killed one.
"""

from collections.abc import Callable, Mapping

from aggregates.admission import admitting
from aggregates.sql import Database, run, scalar
from fleet_memory.derive.attribution import attribute_sessions
from fleet_memory.derive.collisions import derive_collisions
from fleet_memory.derive.runs import derive_runs
from fleet_memory.settings import SourceSettings
from fleet_memory.supervisor.ledger import write_closes

_BATCH_WEIGHT = 750_000
"""About how many rows one transaction reads, which bounds its memory."""

_IS_DUE = "(due IS NULL OR due <= $now)"

# Runs are taken in order of time, so that a batch reads one stretch of the journal.
_NEXT_RUNS = """
    CREATE OR REPLACE TEMP TABLE due_runs AS
    SELECT run, stale.since AS stale_since, least(stale.since, known.since) AS first,
        greatest(stale.until, known.until) AS last
    FROM (
        SELECT run, min(since) AS since, max(until) AS until FROM stale_runs GROUP BY run
        QUALIFY sum(sum(weight)) OVER (ORDER BY min(since), run) - sum(weight) < $batch
    ) stale LEFT JOIN run_extents known USING (run)"""

_RUNS_DONE = """
    DELETE FROM stale_runs WHERE run IN (SELECT run FROM due_runs);
    DELETE FROM run_extents WHERE run IN (SELECT run FROM due_runs);
    INSERT INTO run_extents SELECT run, first, last FROM due_runs"""

_NEXT_NODES = f"""
    CREATE OR REPLACE TEMP TABLE due_nodes AS
    SELECT node, min(since) AS stale_since, max(until) AS stale_until,
        row_number() OVER (ORDER BY node)::INT AS place
    FROM stale_nodes WHERE {_IS_DUE} GROUP BY node
    QUALIFY sum(sum(weight)) OVER (ORDER BY node) - sum(weight) < $batch"""


def update_derived(db: Database, settings: SourceSettings, now: int) -> None:
    """Bring everything derived up to date with what was admitted, and with the deadlines up to `now`."""
    values = {"now": now, "window": settings.presence_window, "batch": _BATCH_WEIGHT}
    if scalar(db, "SELECT presence_window <> $window FROM derivation", values):
        with admitting(db):
            run(db, "UPDATE derivation SET presence_window = $window", values)
            db.execute("""INSERT INTO stale_runs SELECT run, min(at_us), max(at_us), count(*) FROM journal
                          SEMI JOIN run_extents USING (run) WHERE kind = 'run_event' GROUP BY run""")

    def runs() -> None:
        run(db, _NEXT_RUNS, values)
        derive_runs(db, settings.presence_window)
        db.execute(_RUNS_DONE)

    def nodes() -> None:
        run(db, _NEXT_NODES, values)
        derive_collisions(db, settings.presence_window, now)

    _work_off(db, f"stale_sessions WHERE {_IS_DUE}", values, lambda: attribute_sessions(db, now))
    _work_off(db, "stale_closes", values, lambda: write_closes(db))
    _work_off(db, "stale_runs", values, runs)
    _work_off(db, f"stale_nodes WHERE {_IS_DUE}", values, nodes)


def _work_off(db: Database, notes: str, values: Mapping[str, object], step: Callable[[], None]) -> None:
    """Repeat `step` until it leaves no notes. Those that live events add later wait for the next call."""
    count = f"SELECT count(*) FROM {notes}"
    remaining = scalar(db, count, values)
    while remaining:
        with admitting(db):
            if scalar(db, count, values):  # another thread may have had its turn first
                step()
            remaining = scalar(db, count, values)
