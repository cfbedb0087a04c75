"""From a call that is about to run to its `attempt`.

The call is written as the lines that its transcript will hold, and given to that transcript's own reader.
So a hook and a transcript cannot come to classify differently.
"""

from pathlib import Path
from typing import Any

import msgspec
import pygit2

from aggregates.journal import MAX_CLOCK_SKEW
from aggregates.sql import Database, scalar
from aggregates.times import DAY, to_datetime
from fleet_memory.ingest.discover import file_source
from fleet_memory.ingest.transcripts.cursors import load_cursors
from fleet_memory.transcripts.formats import Readers
from fleet_memory.transcripts.observation import Observation
from policy_service.hooks.report import Agent, Report

_CALL = "call-of-the-hook"
"""Not the call's own id, which the reader may have met already."""

_LAST_TURN = "ffffffff-ffff-7fff-ffff-ffffffffffff"
"""Younger than any fork, so that the reader does not take the call for copied history."""


class Setting(msgspec.Struct, frozen=True):
    """What is known of the session beside the hook's input."""

    project_folder: str
    branch: str | None = None
    reader_state: bytes | None = None


def attempt_of(
    readers: Readers, agent: Agent, report: Report, setting: Setting, now: int
) -> Observation | None:
    """None for a call without a flag."""
    reader = readers.open(agent, Path(report.transcript_path), setting.reader_state)
    timestamp = to_datetime(now).isoformat()
    for line in (_codex_lines if agent == "codex" else _claude_code_lines)(report, setting):
        reader.feed(msgspec.json.encode({"timestamp": timestamp, **line}))
    for seen in reader.drain(now).observations:
        if seen.id == f"attempt:{agent}:{_CALL}":
            call = report.tool_use_id or f"{seen.session}:{now}"
            # The lowest claim, so that the transcript's copy does not replace it.
            return msgspec.structs.replace(seen, id=f"attempt:{agent}:{call}", claim="")
    return None


def setting_of(db: Database, report: Report, project_folder: str) -> Setting:
    """With the branch that is checked out, and where the reading of the transcript stands."""
    state = None
    for path in report.transcripts():
        key = file_source(str(path), str(path.resolve()), path.stat(), named=True).key
        if cursor := load_cursors(db, [key]).get(key):
            state = cursor.state or state
    return Setting(project_folder, _branch_at(report.cwd), state)


def as_part_of_script(db: Database, attempt: Observation) -> Observation:
    """Under the id of its Codex script, if the journal has that as history, so that it is there once."""
    if not attempt.id.startswith(_COMMAND_OF_SCRIPT):
        return attempt
    script = scalar(db, f"SELECT arg_max(id, at_us) FROM {_OPEN_SCRIPTS}", _values(attempt))
    return msgspec.structs.replace(attempt, id=script or attempt.id)


def was_offered(db: Database, attempt: Observation) -> bool:
    """Whether the rules have seen this call.

    The journal may hold it as history: it waited long for its turn, or its transcript was read from the top.
    """
    values = _values(attempt)
    if attempt.id.startswith(_COMMAND_OF_SCRIPT) and scalar(db, _IN_A_SCRIPT, values):
        return True
    return bool(scalar(db, _WAS_LIVE, values))


def _values(attempt: Observation) -> dict[str, object]:
    return {
        "id": attempt.id,
        "session": attempt.session,
        "flags": list(attempt.flags),
        "fresh": attempt.at_us - MAX_CLOCK_SKEW,
        "recent": attempt.at_us - DAY,
    }


_LIVE_ATTEMPTS = """
    SELECT id FROM (FROM journal UNION ALL BY NAME FROM superseded) WHERE live AND type = 'attempt'"""

_WAS_LIVE = f"SELECT count(*) FROM ({_LIVE_ATTEMPTS} AND time_us >= $recent AND id = $id)"

# Codex's transcript has one call for a whole script, whose commands reach the hook under ids of their own.
_COMMAND_OF_SCRIPT = "attempt:codex:exec-"

_OPEN_SCRIPTS = """observations
    WHERE at_us >= $fresh AND "session" = $session AND type = 'attempt' AND tool = 'exec'
        AND list_has_all(flags, $flags::VARCHAR[])
        AND id NOT IN (SELECT 'attempt:' || id FROM observations WHERE at_us >= $fresh AND type = 'tool')"""

_IN_A_SCRIPT = f"SELECT count(*) FROM {_OPEN_SCRIPTS} AND id IN ({_LIVE_ATTEMPTS} AND time_us >= $fresh)"


def _claude_code_lines(report: Report, setting: Setting) -> list[dict[str, Any]]:
    call = {"type": "tool_use", "id": _CALL, "name": report.tool_name, "input": report.tool_input}
    return [
        {"type": "summary", "cwd": setting.project_folder},
        {
            "type": "assistant",
            "sessionId": report.session_id,
            "cwd": report.cwd,
            "gitBranch": setting.branch,
            "message": {"content": [call]},
        },
    ]


def _codex_lines(report: Report, setting: Setting) -> list[dict[str, Any]]:
    name, arguments = report.tool_name, report.tool_input
    if name == "Bash":
        name = "exec_command"
    elif name == "apply_patch":
        arguments = {"input": arguments.get("command") or arguments.get("input")}
    # A rollout names its branch once, at its start.
    git = None if setting.reader_state else {"branch": setting.branch}
    call = {"type": "function_call", "call_id": _CALL, "name": name, "arguments": arguments}
    return [
        {"type": "session_meta", "payload": {"id": report.session_id, "cwd": report.cwd, "git": git}},
        {"type": "event_msg", "payload": {"type": "task_started", "turn_id": _LAST_TURN}},
        {"type": "turn_context", "payload": {"cwd": report.cwd}},
        {"type": "response_item", "payload": call},
    ]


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
