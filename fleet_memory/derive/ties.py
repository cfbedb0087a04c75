"""Which supervised run a session works for, and when."""

from collections.abc import Mapping

from harness_policy.store import sql
from harness_policy.store.sql import Database, scalar
from harness_policy.times import MINUTE, NEVER

GRACE = MINUTE
"""A session's events this close to a run that names it are still the run's."""

IS_TELEMETRY = "id ^@ 'telemetry:'"

# A session can outlast a run: a later run resumes it, or a person does. Telemetry names no run, so its
# sessions also belong to whichever run of their harness was going on. The spans of a session never overlap.
TIED_SPANS = f"""
    CREATE OR REPLACE TEMP TABLE tied_spans AS
    WITH own_ties AS (
        SELECT root, harness, run, tied_us FROM session_ties JOIN members ON member = "session"
    ), ties AS (
        SELECT root, harness, run, opened_us, closed_us FROM own_ties LEFT JOIN (
            SELECT run, min(at_us) FILTER (type = 'opened') AS opened_us,
                min(at_us) FILTER (type = 'closed') AS closed_us
            FROM journal SEMI JOIN own_ties USING (run) WHERE type IN ('opened', 'closed') GROUP BY run
        ) USING (run)
        UNION
        SELECT root, harness, run, opened_us, closed_us
        FROM (SELECT *, unnest(sessions) AS member FROM ledger_runs) JOIN members USING (member)
        UNION
        SELECT "session", harness, run, opened_us, closed_us
        FROM (FROM sightings WHERE {IS_TELEMETRY}) seen
        ASOF JOIN (FROM ledger_runs WHERE opened_us IS NOT NULL) ON project = harness AND at_us >= opened_us
        WHERE coalesce(at_us <= closed_us, true)
    ), ended AS (
        SELECT *, least(closed_us + {GRACE}, lead(opened_us) OVER along, {NEVER}) AS until,
            row_number() OVER along AS place, if(tied_us < opened_us, tied_us, opened_us) AS began_us
        FROM ties LEFT JOIN (SELECT root, run, min(tied_us) AS tied_us FROM own_ties GROUP BY ALL)
            USING (root, run)
        WINDOW along AS (PARTITION BY root ORDER BY coalesce(opened_us, closed_us), run)
    )
    SELECT root, harness, run, closed_us, until, greatest(0, began_us - {GRACE}, max(until) OVER (
        PARTITION BY root ORDER BY place ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)) AS since
    FROM ended"""


def tie_session(db: Database, session: str, harness: str, run: str, now: int) -> None:
    """Give a session's events to a run, from the run's native `opened` to its `closed`.

    Call it inside `admitting`, as often as you like. It shows with the next `update_derived`.
    """
    values = {"session": session, "harness": harness, "run": run, "now": now}
    insert = """INSERT INTO session_ties SELECT *, $now FROM (
        SELECT $session, $harness, $run EXCEPT SELECT "session", harness, run FROM session_ties)"""
    # After the clock is set back, a run's events are dated before its start.
    set_back = """UPDATE session_ties SET tied_us = $now
                  WHERE "session" = $session AND run = $run AND tied_us > $now"""
    if scalar(db, insert, values) or scalar(db, set_back, values):
        mark_stale(db, 'SELECT $session AS "session"', values)


def mark_stale(db: Database, sessions: str, values: Mapping[str, object] | None = None) -> None:
    """Have all events of the sessions that the query gives attributed again."""
    sql.run(
        db,
        f"""INSERT INTO stale_sessions
            SELECT coalesce(root, "session") AS top, min(at_us), NULL
            FROM observations LEFT JOIN subagents USING ("session")
            WHERE top IN (
                SELECT coalesce(root, "session") FROM ({sessions}) LEFT JOIN subagents USING ("session"))
            GROUP BY top""",
        values,
    )
