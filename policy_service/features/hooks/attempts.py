"""From a call that is about to run to its `attempt`.

Its transcript's own reader classifies it, so a hook and a transcript cannot come to classify differently.
"""

from pathlib import Path

import msgspec
import pygit2

from aggregates.journal import MAX_CLOCK_SKEW
from fleet_memory.agents.agent import Agent
from fleet_memory.agents.base import HookContext
from fleet_memory.agents.formats import Readers
from fleet_memory.agents.observation import Observation
from fleet_memory.calls.call import ToolCall
from fleet_memory.derive.admit import admit_observations
from fleet_memory.derive.namesakes import IS_HOOKED, PLAIN_ID, with_suffix
from fleet_memory.ingest.discover import file_source
from fleet_memory.ingest.opening import load_cursors
from harness_policy.store.sql import Database, run, scalar
from policy_service.features.hooks.report import HookInput

# An imported event may have the id too, and would stand in for the attempt.
_NAMESAKES = f"""
    SELECT (SELECT count(*) FROM observations WHERE {PLAIN_ID} IN ($id, $call))
        + (SELECT count(*) FROM journal WHERE id_hash = md5_number_lower($id))"""

_WAS_LIVE = """
    SELECT count(*) FROM (FROM journal UNION ALL BY NAME FROM superseded)
    WHERE live AND id_hash = md5_number_lower($id) AND id = $id"""

# The latest attempt of the session's transcripts that no hook has reported, and whose call has no result.
# Its evaluation stands for the report's only if it saw all the flags, and the call was not given up since.
_UNREPORTED = f"""
    WITH own AS (
        FROM observations
        WHERE "session" IN (SELECT $session UNION SELECT "session" FROM subagents WHERE root = $session)
    )
    SELECT id, instance,
        list_has_all(flags, $flags::VARCHAR[]) AND id NOT IN (SELECT 'attempt:' || id FROM own)
    FROM own
    WHERE type = 'attempt' AND NOT {IS_HOOKED} AND {{}}
        AND id NOT IN (SELECT 'attempt:' || id FROM own WHERE type = 'tool' AND result <> 'unknown')
    ORDER BY at_us DESC LIMIT 1"""

_ITS_LINE = f"""{PLAIN_ID} = $id
    AND (digest = $digest OR (flags = $flags::VARCHAR[] AND programs = $programs::VARCHAR[]))"""

# A transcript may have one call for a whole script, whose commands reach the hook under ids of their own.
_ITS_SCRIPT = """tool = $script AND at_us >= $fresh AND list_has_all(flags, $flags::VARCHAR[])
    AND id NOT IN (SELECT 'attempt:' || id FROM own WHERE type = 'tool')"""


class Setting(msgspec.Struct, frozen=True):
    """What is known of the session beside the hook's input."""

    project_folder: str
    branch: str | None = None
    reader_state: bytes | None = None


def attempt_of(
    readers: Readers, agent: Agent, report: HookInput, setting: Setting, now: int
) -> Observation | None:
    """None for a call without a flag."""
    reader = readers.of_agent(agent.name, Path(report.transcript_path), setting.reader_state)
    request = ToolCall(*agent.hook.as_transcribed(report.tool_name, report.tool_input))
    context = HookContext(report.session_id, report.cwd, setting.project_folder, setting.branch)
    return reader.hooked_attempt(report.tool_use_id, request, context, now)


def setting_of(db: Database, agent: Agent, report: HookInput, project_folder: str) -> Setting:
    """With the branch that is checked out, and where the reading of the transcript stands."""
    state = None
    for path in report.transcripts(agent):
        key = file_source(str(path), str(path.resolve()), path.stat(), named=True).key
        if cursor := load_cursors(db, [key]).get(key):
            state = cursor.state or state
    return Setting(project_folder, _branch_at(report.cwd), state)


def admit_attempt(db: Database, agent: Agent, attempt: Observation) -> None:
    """Have the rules see a reported call, unless they have just seen it in its transcript.

    Each report is a call of its own, whatever its id. The journal may hold it as history: it waited long to
    run, or its transcript was read from the top. It then takes the place of that row.
    """
    values = {
        "id": attempt.id,
        "call": attempt.id.removeprefix("attempt:"),
        "session": attempt.session,
        "digest": attempt.digest,
        "flags": list(attempt.flags),
        "programs": list(attempt.programs),
        "fresh": attempt.at_us - MAX_CLOCK_SKEW,
    }
    script = agent.hook.script_tool(attempt.id.removeprefix(f"attempt:{agent.name}:"))
    values["script"] = script
    alike = _ITS_SCRIPT if script else _ITS_LINE
    for event_id, instance, was_judged_alike in run(db, _UNREPORTED.format(alike), values).fetchall():
        if not scalar(db, _WAS_LIVE, {"id": event_id}):
            admit_observations(db, [msgspec.structs.replace(attempt, id=event_id)], {})
        elif not was_judged_alike:
            continue
        noted = "UPDATE observations SET claim = '', instance = $instance WHERE id = $id"
        run(db, noted, {"id": event_id, "instance": instance})
        return
    if namesakes := scalar(db, _NAMESAKES, values):
        seed = f"{attempt.session} {attempt.at_us} {namesakes}"
        attempt = msgspec.structs.replace(attempt, id=with_suffix(attempt.id, seed))
    admit_observations(db, [attempt], {})


def _branch_at(folder: str) -> str | None:
    """None outside a checkout."""
    try:
        found = pygit2.discover_repository(folder) if folder.startswith("/") else None
        if found is None:
            return None
        target = pygit2.Repository(found).references["HEAD"].target
    except (pygit2.GitError, OSError, ValueError, KeyError):
        return None
    return target.removeprefix("refs/heads/") if isinstance(target, str) else ""
