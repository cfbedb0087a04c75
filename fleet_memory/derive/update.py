"""Deriving again what is stale: sessions give runs, runs give edges and presences, presences give collisions.

Each transaction swaps its own notes for those of the next stage, so a later call finishes a killed one.
Runs and collisions are worked out from a snapshot while live events go on, and only stored in a turn. What
arrives meanwhile leaves notes of its own, as if it had come just afterwards.
"""

import threading
from collections.abc import Callable, Mapping

from aggregates.admission import admit, admitting, is_in_demand
from fleet_memory.derive.admit import mark_stale
from fleet_memory.derive.attribution import attribute_sessions
from fleet_memory.derive.collisions import derive_collisions
from fleet_memory.derive.ledger import write_closes
from fleet_memory.derive.runs import derive_runs
from fleet_memory.settings import SourceSettings
from harness_policy.store.sql import Database, run, scalar, transaction

_BATCH_WEIGHT = 750_000
"""About how many rows one transaction reads, which bounds its memory."""
_SLICE_WEIGHT = 50_000
"""The same while hooks wait for the writer."""

_deriving = threading.Lock()
"""Between a snapshot and its turn, nobody else may derive runs or collisions."""

_IS_DUE = "(due IS NULL OR due <= $now)"

# Runs are taken in order of time, so that a batch reads one range of the journal.
_NEXT_RUNS = """
    CREATE OR REPLACE TEMP TABLE due_runs AS
    SELECT run, notes, stale.since AS stale_since, least(stale.since, known.since) AS first,
        greatest(stale.until, known.until) AS last
    FROM (
        SELECT run, min(since) AS since, max(until) AS until, count(*) AS notes FROM stale_runs GROUP BY run
        QUALIFY sum(sum(weight)) OVER (ORDER BY min(since), run) - sum(weight) < $batch
    ) stale LEFT JOIN run_extents known USING (run)"""

_RUNS_LEFT = "SELECT count(*) FROM stale_runs ANTI JOIN due_runs USING (run)"

# A run's later notes came after the snapshot. A checkpoint may change rowids, but not their order.
_RUNS_DONE = """
    DELETE FROM stale_runs WHERE rowid IN (
        SELECT stale_runs.rowid FROM stale_runs JOIN due_runs USING (run)
        QUALIFY row_number() OVER (PARTITION BY run ORDER BY stale_runs.rowid) <= notes);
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
    batch = _SLICE_WEIGHT if is_in_demand(db) else _BATCH_WEIGHT
    values = {"now": now, "window": settings.presence_window, "batch": batch}
    if scalar(db, "SELECT presence_window <> $window FROM derivation", values):
        with _deriving, admitting(db):
            run(db, "UPDATE derivation SET presence_window = $window", values)
            mark_stale(db, "kind = 'run_event' AND run IN (SELECT run FROM run_extents)")

    _work_off(db, f"stale_sessions WHERE {_IS_DUE}", values, lambda: attribute_sessions(db, now))
    _work_off(db, "stale_closes", values, lambda: write_closes(db))
    while _update_runs(db, values):
        pass
    while _update_nodes(db, values):
        pass


def attribute_stale(db: Database, now: int) -> None:
    """The first stage alone, in the caller's turn, for a hook that waits.

    It may come between a snapshot and its turn, since it leaves notes on the runs that it changes.
    """
    if scalar(db, "SELECT count(*) FROM stale_sessions WHERE due IS NULL"):
        attribute_sessions(db, now)


def _update_runs(db: Database, values: Mapping[str, int]) -> bool:
    """One batch. Whether it left others: notes that live events add later wait for the next call."""
    with _deriving:
        if not scalar(db, "SELECT count(*) FROM stale_runs"):
            return False
        with transaction(db):
            run(db, _NEXT_RUNS, values)
            store_edges, store_presences = derive_runs(db, values["window"])
            left = scalar(db, _RUNS_LEFT)

        def finish() -> None:
            store_presences()
            db.execute(_RUNS_DONE)

        admit(db, store_edges)
        admit(db, finish)
    return bool(left)


def _update_nodes(db: Database, values: Mapping[str, int]) -> bool:
    """One batch. Whether there was one."""
    with _deriving:
        if not scalar(db, f"SELECT count(*) FROM stale_nodes WHERE {_IS_DUE}", values):
            return False
        with transaction(db):
            run(db, _NEXT_NODES, values)
            store = derive_collisions(db, values["window"], values["now"])
        admit(db, store)
    return True


def _work_off(db: Database, notes: str, values: Mapping[str, object], step: Callable[[], None]) -> None:
    """Repeat `step` until it leaves no notes. Those that live events add later wait for the next call."""
    count = f"SELECT count(*) FROM {notes}"

    def step_and_count() -> int:
        if scalar(db, count, values):  # another thread may have written first
            step()
        return int(scalar(db, count, values))

    remaining = scalar(db, count, values)
    while remaining:
        with _deriving:
            remaining = admit(db, step_and_count)
