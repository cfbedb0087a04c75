"""Admitting source events, with a durable note of what they make stale. Call these inside a transaction."""

import msgspec

from aggregates.journal import append_history, last_seq
from aggregates.sql import Database, columns, run, scalar
from fleet_memory.derive.ids import IS_DERIVED_ID
from fleet_memory.derive.staging import stage
from fleet_memory.derive.subagents import record_parents
from fleet_memory.transcripts.observation import Observation

_SQL_TYPES: dict[object, object] = {str: "VARCHAR", int: "BIGINT", tuple[str, ...]: ["VARCHAR"]}
_SHAPE = {field.name: _SQL_TYPES[field.type] for field in msgspec.structs.fields(Observation)}

# The lowest wins. Every field takes part, so that the order of import never decides.
_PRECEDENCE = f"""(claim, result = 'unknown', "session", at_us, {columns(_SHAPE)})"""


def admit_native(db: Database, table: str) -> int:
    """Append the rows of `table` whose ids are new, and return how many that was.

    `table` has the journal's fields, `at_us` and `ordinal`. Its rows are valid and its ids unique.
    """
    before = last_seq(db)
    admitted = append_history(
        db, f"FROM {table} ANTI JOIN journal USING (id) ANTI JOIN observations USING (id)", "native"
    )
    if admitted:
        run(
            db,
            """INSERT INTO stale_runs SELECT run, min(at_us), max(at_us), count(*) FROM journal
               WHERE seq > $before AND kind = 'run_event' AND run <> '' GROUP BY run""",
            {"before": before},
        )
        db.execute(
            f"INSERT INTO stand_ins SELECT id FROM journal WHERE seq > ? AND {IS_DERIVED_ID}", [before]
        )
    return admitted


def admit_observations(db: Database, observations: list[Observation], parents: dict[str, str]) -> int:
    """Keep the best observation of each id, and return how many ids were new.

    They reach the journal with the next `update_derived`.
    """
    record_parents(db, parents)
    if not observations:
        return 0
    stage(db, "offered", observations, _SHAPE)
    db.execute(f"""
        DELETE FROM offered WHERE rowid IN (
            SELECT rowid FROM offered WHERE id IN (SELECT id FROM offered GROUP BY id HAVING count(*) > 1)
            QUALIFY row_number() OVER (PARTITION BY id ORDER BY {_PRECEDENCE}) > 1)""")
    db.execute(f"""
        CREATE OR REPLACE TEMP TABLE contested AS
        SELECT id, stored."session", stored.at_us, offer.precedence < stored.precedence AS beaten
        FROM (SELECT *, {_PRECEDENCE} AS precedence FROM observations SEMI JOIN offered USING (id)) stored
        JOIN (SELECT id, {_PRECEDENCE} AS precedence FROM offered) offer USING (id)""")
    unseen = scalar(db, "SELECT count(*) FROM offered ANTI JOIN contested USING (id)")
    held_by_native_rows = scalar(
        db,
        """INSERT INTO stand_ins SELECT id FROM journal
           SEMI JOIN (FROM offered ANTI JOIN contested USING (id)) USING (id) WHERE origin = 'native'""",
    )
    db.execute("""
        DELETE FROM offered WHERE id IN (SELECT id FROM contested WHERE NOT beaten);
        DELETE FROM observations WHERE id IN (SELECT id FROM contested WHERE beaten);
        INSERT INTO observations BY NAME FROM offered ORDER BY "session", at_us;
        INSERT INTO stale_sessions
        SELECT coalesce(root, "session"), min(at_us), NULL
        FROM (SELECT "session", at_us FROM offered
              UNION ALL SELECT "session", at_us FROM contested WHERE beaten)
        LEFT JOIN subagents USING ("session") GROUP BY 1;
        DROP TABLE offered;
        DROP TABLE contested""")
    return int(unseen - held_by_native_rows)
