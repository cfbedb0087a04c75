"""Turning observations into the events of unsupervised runs."""

from aggregates.admission import last_seq, remove
from aggregates.sql import Database, run, scalar
from fleet_memory.derive.ids import fingerprint
from fleet_memory.derive.reconcile import reconcile
from fleet_memory.settings import IDLE_CLOSE

_DUE = """
    CREATE OR REPLACE TEMP TABLE due_sessions AS
    SELECT "session", min(since) AS since FROM stale_sessions
    GROUP BY ALL HAVING bool_or(due IS NULL OR due <= $now)"""

# At one instant a prompt comes before the calls, an attempt before its result, and other marks last.
_MOMENTS = """
    CREATE OR REPLACE TEMP TABLE moments AS
    WITH members AS (
        SELECT "session" AS member, "session" AS root FROM due_sessions
        ANTI JOIN (FROM subagents WHERE root <> "session") USING ("session")
        UNION
        SELECT subagents."session", root FROM subagents JOIN due_sessions ON root = due_sessions."session"
    ), placed AS (
        SELECT observations.* REPLACE (root AS "session"), row_number() OVER (
            ORDER BY root, at_us,
                CASE WHEN mark = 'user-message' THEN 0 WHEN type = 'attempt' THEN 1 WHEN type = 'tool' THEN 2
                     ELSE 3 END,
                id
        ) AS ordinal
        FROM observations JOIN members ON member = "session"
    )
    FROM placed"""

_RUNS = """
    CREATE OR REPLACE TEMP TABLE session_runs AS
    WITH starts AS (
        SELECT ordinal, min(ordinal) OVER (PARTITION BY "session") AS session_start
        FROM moments
        QUALIFY coalesce(at_us - lag(at_us) OVER (PARTITION BY "session" ORDER BY ordinal) >= $idle, true)
    ), bounds AS (
        SELECT session_start, ordinal AS head,
            lead(ordinal - 1, 1, (SELECT count(*) FROM moments)) OVER (ORDER BY ordinal) AS tail
        FROM starts
    )
    SELECT head, tail, opening."session", opening.adapter,
        opening.adapter || '/' || opening.project AS harness,
        harness || '#' || left(md5(first.id), 12) AS run,
        first.at_us AS first_at, first.repo AS first_repo, first.branch AS first_branch,
        last.at_us AS last_at, last.repo AS last_repo, last.branch AS last_branch
    FROM bounds
    JOIN moments opening ON opening.ordinal = session_start
    JOIN moments first ON first.ordinal = head
    JOIN moments last ON last.ordinal = tail"""

_OPENED_AND_CLOSED = f"""
    SELECT type || ':' || {fingerprint("run")} AS id, 'run_event' AS kind, true AS unsupervised, ends.*
    FROM (
        SELECT 'opened' AS type, first_at AS at_us, harness, run, adapter, "session", first_repo AS repo,
            first_branch AS branch, 0::BIGINT AS duration_ms, head AS ordinal
        FROM session_runs
        UNION ALL
        SELECT 'closed', last_at + $idle, harness, run, adapter, "session", last_repo, last_branch,
            (last_at - first_at) // 1000, head
        FROM session_runs WHERE last_at + $idle <= $now
    ) ends JOIN due_sessions USING ("session") WHERE at_us >= since"""

_EVENTS = """
    SELECT id, 'run_event' AS kind, type, at_us, harness, run, moments.adapter, moments."session",
        true AS unsupervised, repo, branch, tokens, tool, action, result, digest,
        result = 'failed' AS is_error, paths, coalesce(paths[1], '') AS path, programs, flags, mark, ordinal
    FROM moments
    JOIN (SELECT harness, run, unnest(generate_series(head, tail)) AS ordinal FROM session_runs)
        USING (ordinal)
    JOIN due_sessions USING ("session") WHERE at_us >= since"""

_PART = """
    JOIN due_sessions USING ("session") WHERE at_us >= since AND at_us >= $earliest AND kind = 'run_event'"""


def attribute_sessions(db: Database, now: int) -> None:
    """Write the stale sessions' events to the journal, and mark the runs that this changes as stale.

    All go together, since a call can move from one session to another.
    """
    values = {"now": now, "idle": IDLE_CLOSE, "before": last_seq(db)}
    for step in (_DUE, _MOMENTS, _RUNS):
        run(db, step, values)
    values["earliest"] = scalar(db, "SELECT min(since) FROM due_sessions")

    reconcile(db, "derived", _OPENED_AND_CLOSED, _PART, values)
    _retire_effects(db, values)
    # A run that is opened anew must still open before its first events.
    remove(
        db,
        """origin = 'transcript' AND at_us >= $earliest AND (run, at_us) IN (
               SELECT run, at_us FROM journal WHERE seq > $before AND type = 'opened')""",
        values,
    )
    reconcile(db, "transcript", _EVENTS, _PART, values)
    _retire_effects(db, values)

    for step in (
        """INSERT INTO stale_runs
           SELECT run, min(at_us), max(at_us), count(*) FROM journal WHERE seq > $before GROUP BY run""",
        """DELETE FROM stale_sessions WHERE "session" IN (SELECT "session" FROM due_sessions)""",
        """INSERT INTO stale_sessions
           SELECT "session", last_at + $idle, last_at + $idle
           FROM session_runs WHERE last_at + $idle > $now""",
        "DROP TABLE moments",
    ):
        run(db, step, values)


def _retire_effects(db: Database, values: dict[str, int]) -> None:
    """Remove the graph events that the rows just dropped may have caused: none may precede its cause."""
    if scalar(db, "INSERT INTO stale_runs SELECT run, min(at_us), max(at_us), 0 FROM dropped GROUP BY run"):
        remove(
            db,
            """origin = 'derived' AND kind = 'graph_event' AND at_us >= $earliest
               AND (run, at_us) IN (SELECT run, at_us FROM dropped)""",
            values,
        )
