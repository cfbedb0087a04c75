"""What other parts may ask about sessions, observations and presences."""

import json
from collections.abc import Collection, Mapping

from fleet_memory.agents.prices import has_price
from fleet_memory.derive.namesakes import IS_HOOKED, PLAIN_ID
from harness_policy.store.sql import Database, run, scalar

STALE_RUNS = "SELECT run FROM stale_runs"
"""The runs that derivation has yet to reach, for a query to join."""

# What a subagent reads reaches its parent, and a resumed session remembers. The journal lags `observations`.
_USED = """
    WITH own AS (
        SELECT DISTINCT "session", type, tool, programs, result FROM journal
        WHERE kind = 'run_event' AND (run = $run OR "session" = nullif($session, ''))
    ), roots AS (
        SELECT "session" FROM own UNION SELECT $session
    ), sessions AS (
        FROM roots UNION SELECT "session" FROM subagents WHERE root IN (FROM roots)
    ), calls AS (
        SELECT tool, programs FROM (
            FROM own UNION ALL
            SELECT "session", type, tool, programs, result FROM observations
            SEMI JOIN sessions USING ("session")
        ) WHERE type = 'tool' AND result <> 'denied'
    )
    SELECT min(what) FROM (
        SELECT tool AS what FROM calls WHERE regexp_matches(lower(tool), $tools)
        UNION ALL SELECT what FROM (SELECT unnest(programs) AS what FROM calls)
            WHERE regexp_full_match(what, $programs)
        UNION ALL SELECT 'web search' FROM web_sessions SEMI JOIN sessions USING ("session"))"""


def root_session(db: Database, session: str) -> str:
    query = """SELECT coalesce(min(root), $session) FROM subagents WHERE "session" = $session"""
    return str(scalar(db, query, {"session": session}))


def has_result(db: Database, call: str, since: int) -> bool:
    """Whether a call with that plain id has ended since then."""
    query = f"SELECT count(*) FROM observations WHERE at_us >= $since AND {PLAIN_ID} = $call"
    return bool(scalar(db, query, {"call": call, "since": since}))


def session_project(db: Database, session: str) -> tuple[str, list[str]]:
    """The folder of the project in which the session began, and the repositories that it worked in."""
    query = """SELECT arg_min(folder, at_us) FILTER (folder <> ''), list(DISTINCT repo) FILTER (repo <> '')
               FROM observations WHERE "session" = $session"""
    folder, repos = run(db, query, {"session": session}).fetchall()[0]
    return folder or "", repos or []


def project_folders(db: Database, adapter: str, since: int) -> list[str]:
    """Where that agent has worked since then."""
    query = """SELECT DISTINCT folder FROM observations
               WHERE adapter = $adapter AND at_us >= $since AND folder <> '' ORDER BY folder"""
    return [folder for (folder,) in run(db, query, {"adapter": adapter, "since": since}).fetchall()]


# An agent asks no hook about some calls, such as a search of the web or text typed into an open shell. So
# only commands and edits count, and a session whose hook has called needs several in a row. A call with no
# result may be on its way to the hook.
_UNHOOKED = f"""
    WITH own AS (
        SELECT coalesce(root, "session") AS top, type, at_us, folder, {IS_HOOKED} AS is_hooked,
            len(programs) > 0 OR "action" = 'edit' AS counts
        FROM observations LEFT JOIN subagents USING ("session") WHERE adapter = $adapter
    ), sessions AS (
        SELECT top, max(at_us) FILTER (is_hooked) AS hooked_us FROM own GROUP BY top
        HAVING min(at_us) >= $began AND max(at_us) >= $since
    )
    SELECT top, arg_min(folder, at_us) FROM own JOIN sessions USING (top)
    WHERE counts AND at_us > coalesce(hooked_us, 0) GROUP BY top, hooked_us
    HAVING count(*) FILTER (type = 'attempt') >= if(hooked_us IS NULL, 1, 5) AND bool_or(type = 'tool')
    ORDER BY max(at_us) DESC, top"""


def unhooked_sessions(db: Database, adapter: str, began: int, since: int) -> list[tuple[str, str]]:
    """Those that began after `began`, were at work after `since`, and whose latest calls no hook reported.

    Each comes with its folder, the latest first.
    """
    return run(db, _UNHOOKED, {"adapter": adapter, "began": began, "since": since}).fetchall()


def subagents_of(db: Database, roots: Collection[str]) -> dict[str, list[str]]:
    query = """SELECT root, list("session") FROM subagents
               WHERE root IN (SELECT unnest(?::JSON::VARCHAR[])) GROUP BY root"""
    return dict(db.execute(query, [json.dumps(list(roots))]).fetchall())


def with_root_sessions(instants: str) -> str:
    """A query of `session` and `at_us`, which also gives each of those times for the session's root."""
    return f"""SELECT unnest(["session", coalesce(root, "session")]) AS "session", at_us
               FROM ({instants}) LEFT JOIN subagents USING ("session")"""


def sessions_since(db: Database, adapter: str, project: str, since: int) -> list[str]:
    """The root sessions of one agent that have been at work in a project."""
    query = """SELECT DISTINCT coalesce(root, "session")
               FROM observations LEFT JOIN subagents USING ("session")
               WHERE adapter = ? AND project = ? AND at_us >= ?"""
    return [session for (session,) in db.execute(query, [adapter, project, since]).fetchall()]


def used_by(db: Database, run_id: str, session: str, tools: str, programs: str) -> str | None:
    """A web search, or a tool or program that matches its pattern, if the run or session has used one."""
    found: str | None = scalar(
        db, _USED, {"run": run_id, "session": session, "tools": tools, "programs": programs}
    )
    return found


def count_unknown_verifies(db: Database, ids: Collection[str]) -> int:
    query = f"""SELECT count(*) FROM observations WHERE result = 'unknown' AND action = 'verify'
                    AND {PLAIN_ID} IN (SELECT unnest($ids::JSON::VARCHAR[]))"""
    return int(scalar(db, query, {"ids": json.dumps(list(ids))}))


def unpriced_models(db: Database, since: int, until: int) -> list[str]:
    """The models whose use in that time `cost_cents` leaves out. A snapshot has only its events to go by."""
    span = {"since": since, "until": until}
    if scalar(db, "SELECT count(*) FROM duckdb_tables() WHERE table_name = 'observations'"):
        query = """SELECT DISTINCT unpriced FROM observations
                   WHERE unpriced <> '' AND at_us BETWEEN $since AND $until"""
        return sorted(model for (model,) in run(db, query, span).fetchall())
    query = """SELECT model FROM journal WHERE model <> '' AND time_us BETWEEN $since AND $until
               GROUP BY model HAVING sum(tokens) > 0 AND sum(cost_cents) = 0"""
    return sorted(model for (model,) in run(db, query, span).fetchall() if not has_price(model))


def repo_aliases(db: Database) -> dict[str, str]:
    """The `[repos]` that the observations now follow."""
    return dict(db.execute("FROM repo_aliases").fetchall())


def unmapped_local_repos(db: Database) -> list[str]:
    query = "SELECT DISTINCT repo FROM observations WHERE repo = repo_key AND repo ^@ 'local/'"
    return sorted(key for (key,) in db.execute(query).fetchall())


def stored_readers(db: Database) -> str:
    """What `begin_edition` was last given."""
    return str(scalar(db, "SELECT readers FROM reading"))


def start_of_runs_at(db: Database, time: int) -> int:
    """The start of the oldest run that lasted until that time, if that is earlier; else the time."""
    return int(
        scalar(db, "SELECT least(min(since), $time) FROM run_extents WHERE until >= $time", {"time": time})
    )


def presences_at(
    db: Database, now: int, condition: str, values: Mapping[str, object]
) -> list[tuple[str, str, int, int, int, str, str, str]]:
    """Those that meet the SQL `condition`, the longest lasting first."""
    query = f"""SELECT node, run, since, until, run_since, repo, branch, path FROM presences
                WHERE since <= $now AND until > $now AND {condition} ORDER BY until DESC, node, run"""
    return run(db, query, {**values, "now": now}).fetchall()
