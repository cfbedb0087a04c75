"""Folding the ledger's lines into runs, and those into `opened` and `closed` rows."""

from collections.abc import Sequence

from aggregates.admission import last_seq
from fleet_memory.agents.observation import LedgerLine
from fleet_memory.calls.cause import DAEMON_CAUSES, failure_in_log
from fleet_memory.derive.reconcile import reconcile
from fleet_memory.derive.ties import GRACE, IS_TELEMETRY, mark_stale
from harness_policy.store.sql import Database, run, scalar, stage

_SHAPE: dict[str, object] = {
    **dict.fromkeys(("run", "harness", "type", "trigger", "outcome", "reason", "log"), "VARCHAR"),
    **dict.fromkeys(("seq", "at_us", "started_us", "ended_us", "exit_code"), "BIGINT"),
    **dict.fromkeys(("duration_ms", "cost_cents", "tokens"), "BIGINT"),
    "sessions": ["VARCHAR"],
}

# `arg_max` passes over NULL, so each key has the value of the last line that gives it.
_FOLD = """
    CREATE OR REPLACE TEMP TABLE folded AS
    SELECT run, min(harness) AS harness,
        if(bool_or(type = 'decided'), NULL,
           coalesce(arg_max(started_us, seq), min(at_us) FILTER (type = 'opened'))) AS opened_us,
        if(bool_or(type IN ('closed', 'decided')),
           coalesce(arg_max(ended_us, seq), min(at_us) FILTER (type IN ('closed', 'decided'))),
           NULL) AS closed_us,
        coalesce(arg_max(COLUMNS(['trigger', 'outcome', 'reason', 'log']), seq), ''),
        coalesce(arg_max(COLUMNS(['exit_code', 'duration_ms', 'cost_cents', 'tokens']), seq), 0),
        coalesce(arg_max(sessions, seq), []) AS sessions
    FROM ledger_lines SEMI JOIN (
        SELECT run FROM new_lines
        UNION SELECT run FROM ledger_runs WHERE list_contains($misread, cause_digest)
    ) USING (run) GROUP BY run"""

_FAILED = """
    SELECT run, log, exit_code FROM folded WHERE outcome = 'failed' AND closed_us IS NOT NULL AND run NOT IN (
        SELECT run FROM ledger_runs WHERE cause_digest <> '' AND NOT list_contains($misread, cause_digest)
    )"""

_SPAN = "SELECT run, harness, opened_us, closed_us, sessions"
_MOVED = f"""
    CREATE OR REPLACE TEMP TABLE moved_spans AS
    WITH earlier AS ({_SPAN} FROM ledger_runs SEMI JOIN folded USING (run)), later AS ({_SPAN} FROM folded)
    (FROM earlier EXCEPT FROM later) UNION (FROM later EXCEPT FROM earlier)"""
_THEIR_SESSIONS = f"""
    SELECT unnest(sessions) AS "session" FROM moved_spans
    UNION
    SELECT "session" FROM observations
    JOIN (SELECT harness, min(coalesce(opened_us, closed_us)) AS since FROM moved_spans GROUP BY ALL)
        ON project = harness
    WHERE {IS_TELEMETRY} AND at_us >= since - {GRACE}"""

_REPLACE = """
    CREATE OR REPLACE TEMP TABLE refolded AS
    WITH held AS (
        SELECT run FROM causes WHERE was_refused
        UNION SELECT run FROM ledger_runs WHERE outcome = 'skipped' AND reason = 'held'
    ), told AS (
        SELECT * REPLACE (if(run IN (FROM held), 'skipped', outcome) AS outcome,
                          if(run IN (FROM held), 'held', reason) AS reason)
        FROM folded
    )
    SELECT told.*, if(told.outcome = 'failed', coalesce(digest, cause_digest, ''), '') AS cause_digest
    FROM told LEFT JOIN causes USING (run) LEFT JOIN ledger_runs USING (run);
    DELETE FROM ledger_runs WHERE run IN (SELECT run FROM folded);
    INSERT INTO ledger_runs BY NAME FROM refolded;
    INSERT INTO stale_closes SELECT run FROM folded WHERE closed_us IS NOT NULL"""

_COMMON = """'run_event' AS kind, harness, run, run AS "session", run AS ordinal"""
_OPENED = f"""SELECT 'ledger:opened:' || run AS id, 'opened' AS type, opened_us AS at_us, {_COMMON}, "trigger"
              FROM folded WHERE opened_us IS NOT NULL"""
# The run's total is what the ledger says, however much of it the transcripts have told.
_CLOSED = f"""
    SELECT 'ledger:closed:' || run AS id, 'closed' AS type, closed_us AS at_us, {_COMMON},
        outcome, reason, cause_digest, exit_code, duration_ms,
        greatest(cost_cents - coalesce(charged, 0), 0)::BIGINT AS cost_cents,
        greatest(tokens - coalesce(told, 0), 0)::BIGINT AS tokens
    FROM ledger_runs SEMI JOIN stale_closes USING (run) LEFT JOIN (
        SELECT run, sum(tokens) AS told, sum(cost_cents) AS charged
        FROM journal SEMI JOIN stale_closes USING (run)
        WHERE origin = 'transcript' AND (tokens > 0 OR cost_cents > 0) GROUP BY run
    ) USING (run) WHERE closed_us IS NOT NULL"""

_LATEST_RUN = """SELECT run, closed_us IS NULL FROM ledger_runs WHERE harness = ? AND opened_us IS NOT NULL
                 ORDER BY opened_us DESC LIMIT 1"""


def admit_ledger(db: Database, lines: Sequence[LedgerLine]) -> int:
    """Store the lines, and return how many of them were new starts or ends. Call it inside `admitting`.

    Runs open at once. They close with the next `update_derived`, after their sessions' events.
    """
    stage(db, "offered_lines", lines, _SHAPE)
    db.execute("""CREATE OR REPLACE TEMP TABLE new_lines AS
                  SELECT DISTINCT ON (run, seq) *
                  FROM offered_lines ANTI JOIN ledger_lines USING (run, seq)""")
    if not scalar(db, "INSERT INTO ledger_lines BY NAME FROM new_lines"):
        return 0
    misread = {"misread": DAEMON_CAUSES}
    run(db, _FOLD, misread)
    failed = run(db, _FAILED, misread).fetchall()
    causes = [{"run": name, **failure_in_log(log, code)._asdict()} for name, log, code in failed]
    stage(db, "causes", causes, {"run": "VARCHAR", "digest": "VARCHAR", "was_refused": "BOOLEAN"})
    db.execute(_MOVED)
    mark_stale(db, _THEIR_SESSIONS)
    db.execute(_REPLACE)
    _write(db, _OPENED, "opened", "folded")
    return int(scalar(db, "SELECT count(*) FROM new_lines WHERE type <> 'updated'"))


def write_closes(db: Database) -> None:
    """Work off `stale_closes`. Call it inside `admitting`."""
    _write(db, _CLOSED, "closed", "stale_closes")
    db.execute("DELETE FROM stale_closes")


def _write(db: Database, wanted: str, event_type: str, runs: str) -> None:
    before = last_seq(db)
    part = f"SEMI JOIN {runs} USING (run) WHERE type = '{event_type}' AND id ^@ 'ledger:'"
    reconcile(db, "native", wanted, part, {})
    run(
        db,
        """INSERT INTO stale_runs SELECT run, min(at_us), max(at_us), count(*) FROM (
               SELECT run, at_us FROM journal WHERE seq > $before AND kind = 'run_event'
               UNION ALL SELECT run, at_us FROM dropped)
           GROUP BY run""",
        {"before": before},
    )


def known_to_ledger(db: Database, harness: str) -> bool:
    return bool(scalar(db, "SELECT count(*) FROM ledger_runs WHERE harness = $name", {"name": harness}))


def is_current_run(db: Database, harness: str, run_id: str) -> bool:
    """Whether it is the harness's latest, and still open."""
    return db.execute(_LATEST_RUN, [harness]).fetchall() == [(run_id, True)]
