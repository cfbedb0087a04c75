"""Turning observations into the events of runs."""

from aggregates.admission import last_seq, remove
from aggregates.schema import FIELDS
from fleet_memory.agents.observation import IS_PLAIN_START, STAND_IN_CLAIM, Observation
from fleet_memory.derive.namesakes import IS_HOOKED
from fleet_memory.derive.reconcile import fingerprint, reconcile
from fleet_memory.derive.scripts import IS_PART, IS_SCRIPT
from fleet_memory.derive.standing import WITH_LATER_FAILURES, stage_standings
from fleet_memory.derive.tails import Phase
from fleet_memory.derive.ties import IS_TELEMETRY, TIED_SPANS
from fleet_memory.settings import IDLE_CLOSE
from harness_policy.store.sql import Database, run, scalar
from harness_policy.times import NEVER

_DUE = """
    CREATE OR REPLACE TEMP TABLE due_sessions AS
    SELECT "session", min(since) AS since FROM stale_sessions
    GROUP BY ALL HAVING bool_or(due IS NULL OR due <= $now)"""

_SIGHTINGS = """
    CREATE OR REPLACE TEMP TABLE members AS
    SELECT "session" AS member, "session" AS root FROM due_sessions
    ANTI JOIN (FROM subagents WHERE root <> "session") USING ("session")
    UNION
    SELECT subagents."session", root FROM subagents JOIN due_sessions ON root = due_sessions."session";
    CREATE OR REPLACE TEMP VIEW sightings AS
    SELECT observations.* REPLACE (root AS "session") FROM observations JOIN members ON member = "session"
"""

_HAS_TIES = """SELECT EXISTS (FROM ledger_runs)
    OR EXISTS (FROM session_ties SEMI JOIN members ON member = "session")"""

# One line can tie a session to a run, or bring the transcript that displaces all of its telemetry.
_WITH_TELEMETRY = f"""
    UPDATE due_sessions SET since = least(since, first) FROM (
        SELECT "session" AS root, min(at_us) AS first FROM sightings
        GROUP BY ALL HAVING bool_or({IS_TELEMETRY})
    ) WHERE root = "session"
"""

# A hook's attempts and marks are no sign that the transcript is read.
_WINNERS = f"""(
    FROM sightings WHERE NOT {IS_TELEMETRY}
        OR "session" NOT IN (
            SELECT "session" FROM sightings
            WHERE type <> 'attempt' AND claim <> '{STAND_IN_CLAIM}' AND NOT {IS_TELEMETRY}))"""
_TIED = """(
    SELECT seen.*, harness AS tied_harness, run AS tied_run FROM {0} seen
    LEFT JOIN tied_spans ON root = "session" AND at_us >= since AND at_us < until)"""
_UNTIED = "(SELECT *, NULL::VARCHAR AS tied_harness, NULL::VARCHAR AS tied_run FROM {0})"

_TOLD_IN_PARTS = f"""
    SELECT 'attempt:' || script.id FROM (FROM sightings WHERE type = 'tool' AND {IS_SCRIPT}) script
    ASOF JOIN (SELECT "session", at_us FROM sightings WHERE {IS_PART}) part USING ("session", at_us)
    WHERE part.at_us >= try_cast(left(instance, 18) AS BIGINT)"""

# At one instant a prompt comes before the calls, an attempt before its result, and other marks last.
# A call that its session's hook has yet to report is judged then, with the results that came meanwhile.
# A script whose parts the hook has reported has no start of its own.
# The other fields stay in `sightings`, since to sort them is most of the work.
_MOMENTS = f"""
    CREATE OR REPLACE TEMP TABLE moments AS
    SELECT id, "session", at_us, type, claim, adapter, project, repo, branch, tied_harness, tied_run,
        {IS_PLAIN_START} AS is_call, row_number() OVER (
        ORDER BY "session", at_us,
            CASE WHEN mark = 'user-message' THEN 0 WHEN type = 'attempt' THEN 1 WHEN type = 'tool' THEN 2
                 ELSE 3 END,
            id
    ) AS ordinal
    FROM {{0}} WHERE type <> 'attempt' OR {IS_HOOKED}
        OR "session" NOT IN (SELECT "session" FROM sightings WHERE {IS_HOOKED})
        OR id IN (SELECT 'attempt:' || id FROM sightings WHERE type = 'tool' EXCEPT {_TOLD_IN_PARTS})"""

# Run events alone say where a run begins and ends, and give it its name. A plain start after a silence joins
# the run that follows, which until then is named as the call's result will name it.
_RUNS = f"""
    CREATE OR REPLACE TEMP TABLE session_runs AS
    WITH timed AS (
        SELECT ordinal, "session", at_us, is_call, tied_run,
            coalesce(max(if(is_call, NULL, at_us)) OVER earlier + $idle <= at_us, true) AS lapsed
        FROM moments WINDOW earlier AS (
            PARTITION BY "session" ORDER BY ordinal ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
    ), heads AS (
        SELECT ordinal, "session", if(is_call, NULL, ordinal) AS event,
            coalesce(lag(if(is_call AND lapsed, at_us, NULL)) OVER along + $idle > at_us, false) AS joins,
            lapsed AND NOT joins OR tied_run IS DISTINCT FROM lag(tied_run) OVER along AS is_head
        FROM timed WINDOW along AS (PARTITION BY "session" ORDER BY ordinal)
    ), bounds AS (
        SELECT min(ordinal) AS head, max(ordinal) AS tail, min(event) AS first_event,
            max(event) AS last_event,
            coalesce(min(first_event) OVER whole, min(head) OVER whole) AS session_start
        FROM (SELECT *, sum(is_head::INT) OVER (ORDER BY ordinal ROWS UNBOUNDED PRECEDING) AS part FROM heads)
        GROUP BY "session", part WINDOW whole AS (PARTITION BY "session")
    )
    SELECT head, tail, opening."session", opening.adapter,
        first.tied_run IS NULL AS unsupervised,
        coalesce(first.tied_harness,
            if(opening.{IS_TELEMETRY}, '', opening.adapter || '/') || opening.project) AS harness,
        coalesce(first.tied_run, harness || '#' || left(md5(
            if(first.is_call, regexp_replace(first.id, '^attempt:', ''), first.id)), 12)) AS run,
        NOT first.is_call AS has_events, earliest.at_us AS earliest_at,
        first.at_us AS first_at, first.repo AS first_repo, first.branch AS first_branch,
        last.at_us AS last_at, last.repo AS last_repo, last.branch AS last_branch
    FROM bounds
    JOIN moments opening ON opening.ordinal = session_start
    JOIN moments earliest ON earliest.ordinal = head
    JOIN moments first ON first.ordinal = coalesce(first_event, head)
    JOIN moments last ON last.ordinal = coalesce(last_event, tail)"""

# A run event can name the run, or the harness, of the plain starts before it.
_WITH_RENAMED_STARTS = """
    UPDATE due_sessions SET since = least(since, earliest) FROM (
        SELECT "session" AS root, min(earliest_at) AS earliest
        FROM session_runs JOIN due_sessions USING ("session")
        WHERE since <= first_at OR NOT has_events GROUP BY ALL
    ) WHERE root = "session"
"""

_OPENED_AND_CLOSED = f"""
    SELECT type || ':' || {fingerprint("run")} AS id, 'run_event' AS kind, true AS unsupervised, ends.*
    FROM (
        SELECT 'opened' AS type, first_at AS at_us, harness, run, adapter, "session", first_repo AS repo,
            first_branch AS branch, 0::BIGINT AS duration_ms, head AS ordinal
        FROM session_runs WHERE unsupervised AND has_events
        UNION ALL
        SELECT 'closed', last_at + $idle, harness, run, adapter, "session", last_repo, last_branch,
            (last_at - first_at) // 1000, head
        FROM session_runs WHERE unsupervised AND has_events AND last_at + $idle <= $now
    ) ends JOIN due_sessions USING ("session") WHERE at_us >= since"""

_OBSERVED = ", ".join(
    f'sightings."{name}"' for name in Observation.__struct_fields__ if name in FIELDS and name != "type"
)
_EVENTS = f"""
    SELECT {_OBSERVED}, if(is_call, 'call', 'run_event') AS kind, if(is_call, 'call', type) AS type,
        at_us, harness, run, unsupervised, result = 'failed' AS is_error,
        coalesce(paths[1], '') AS path, coalesce(standing, '') AS standing, ordinal
    FROM sightings JOIN (
        SELECT id, is_call, harness, run, unsupervised, standing, ordinal
        FROM moments LEFT JOIN standings USING (id)
        JOIN (SELECT harness, run, unsupervised, unnest(generate_series(head, tail)) AS ordinal
              FROM session_runs) USING (ordinal)
        JOIN due_sessions USING ("session") WHERE at_us >= since
    ) USING (id) WHERE at_us >= $earliest"""

_TAILS = f"""
    INSERT INTO session_tails
    SELECT "session", harness, run,
        CASE WHEN has_telemetry THEN '{Phase.UNKNOWN}' WHEN NOT unsupervised THEN '{Phase.TIED}'
             WHEN NOT has_events THEN '{Phase.STARTS}' WHEN last_at + $idle > $now THEN '{Phase.OPEN}'
             ELSE '{Phase.CLOSED}' END,
        first_at, last_at, hooked, []
    FROM (FROM session_runs QUALIFY head = max(head) OVER (PARTITION BY "session")) JOIN (
        SELECT "session", bool_or({IS_HOOKED}) AS hooked, bool_or({IS_TELEMETRY}) AS has_telemetry
        FROM moments GROUP BY ALL
    ) USING ("session")"""

_OWN_TAILS = '"session" IN (SELECT "session" FROM due_sessions)'

_WITH_WITHHELD = """
    UPDATE session_tails SET withheld = ids FROM (
        SELECT "session" AS root, list(id) AS ids FROM sightings
        WHERE type = 'attempt' AND id NOT IN (SELECT unnest([id, 'attempt:' || id]) FROM moments) GROUP BY ALL
    ) WHERE root = "session"
"""

_WITH_CHANGING_TIES = f"""
    UPDATE session_tails SET phase = '{Phase.UNKNOWN}' FROM tied_spans span
    WHERE root = "session" AND until > first_at AND (span.run <> session_tails.run OR until < {NEVER})"""

_PART = """
    JOIN due_sessions USING ("session")
    WHERE at_us >= since AND at_us >= $earliest AND kind IN ('run_event', 'call')"""


def attribute_sessions(db: Database, now: int) -> None:
    """Write the stale sessions' events to the journal, and mark the runs that this changes as stale.

    All go together, since a call can move from one session to another.
    """
    values = {"now": now, "idle": IDLE_CLOSE, "before": last_seq(db)}
    run(db, _DUE, values)
    if scalar(db, WITH_LATER_FAILURES, {"earliest": scalar(db, "SELECT min(since) FROM due_sessions")}):
        run(db, _DUE, values)
    db.execute(_SIGHTINGS)
    seen = _WINNERS if scalar(db, _WITH_TELEMETRY) else "sightings"
    if has_ties := scalar(db, _HAS_TIES):
        db.execute(TIED_SPANS)
    db.execute(_MOMENTS.format((_TIED if has_ties else _UNTIED).format(seen)))
    run(db, _RUNS, values)
    stage_standings(db, seen)
    db.execute(_WITH_RENAMED_STARTS)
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
    if has_ties:
        db.execute("""INSERT INTO stale_closes SELECT run FROM ledger_runs
                      WHERE closed_us IS NOT NULL AND (tokens > 0 OR cost_cents > 0)
                          AND run IN (SELECT run FROM session_runs UNION SELECT run FROM dropped)""")

    db.execute(f"DELETE FROM session_tails WHERE {_OWN_TAILS}")
    run(db, _TAILS, values)
    if scalar(db, f"SELECT bool_or(hooked) FROM session_tails WHERE {_OWN_TAILS}"):
        db.execute(_WITH_WITHHELD)
    if has_ties:
        db.execute(_WITH_CHANGING_TIES)

    for step in (
        """INSERT INTO stale_runs
           SELECT run, min(at_us), max(at_us), count(*) FROM journal
           WHERE seq > $before AND kind <> 'call' GROUP BY run""",
        """DELETE FROM stale_sessions WHERE "session" IN (SELECT "session" FROM due_sessions)""",
        """INSERT INTO stale_sessions
           SELECT "session", last_at + $idle, last_at + $idle
           FROM session_runs WHERE unsupervised AND has_events AND last_at + $idle > $now""",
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
