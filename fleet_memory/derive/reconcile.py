"""Bringing a part of the journal in line with what it should hold."""

from collections.abc import Mapping

from aggregates.admission import Origin, append, remove
from aggregates.sql import Database, columns, run, scalar


def reconcile(db: Database, origin: Origin, wanted: str, part: str, values: Mapping[str, object]) -> None:
    """Make the rows of `origin` in `part` equal to the query `wanted`. Unchanged rows keep their seq.

    `part` is what follows `FROM journal`, up to the end of a WHERE condition. `wanted` is as for
    `append`; a row for which a native row stands is left out. The temporary table `dropped` is left
    with the `seq`, `run` and `at_us` of the rows that were removed.
    """
    values = {**values, "own_origin": origin}
    stored = f"SELECT journal.* FROM journal {part} AND origin = $own_origin"
    wanted = f"FROM ({wanted}) ANTI JOIN stand_ins USING (id)"
    db.execute("CREATE OR REPLACE TEMP TABLE dropped (seq BIGINT, run VARCHAR, at_us BIGINT)")
    if not scalar(db, f"SELECT count(*) FROM ({stored})", values):
        append(db, wanted, origin, values)
        return
    run(db, f"CREATE OR REPLACE TEMP TABLE wanted AS {wanted}", values)
    fields = columns(
        column[0] for column in db.execute("SELECT * EXCLUDE (ordinal) FROM wanted LIMIT 0").description
    )
    run(
        db,
        f"""CREATE OR REPLACE TEMP TABLE compared AS
            SELECT seq, id, stored.run, stored.at_us,
                stored.content IS NOT DISTINCT FROM wanted.content AS same
            FROM (SELECT seq, id, run, at_us, ({fields}) AS content FROM ({stored})) stored
            LEFT JOIN (SELECT id, ({fields}) AS content FROM wanted) wanted USING (id)""",
        values,
    )
    if scalar(db, "INSERT INTO dropped SELECT seq, run, at_us FROM compared WHERE NOT same"):
        remove(db, "seq IN (SELECT seq FROM dropped)")
    append(db, "FROM wanted ANTI JOIN (FROM compared WHERE same) USING (id)", origin)
    db.execute("DROP TABLE wanted; DROP TABLE compared")
