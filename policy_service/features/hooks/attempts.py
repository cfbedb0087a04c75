"""From a call that is about to run to its `attempt`.

Its transcript's own reader classifies it, so a hook and a transcript cannot come to classify differently.
"""

from pathlib import Path

import msgspec
import pygit2

from fleet_memory.agents.agent import Agent
from fleet_memory.agents.base import HookContext
from fleet_memory.agents.formats import Readers
from fleet_memory.agents.observation import Observation
from fleet_memory.calls.call import ToolCall
from policy_service.features.hooks.report import HookInput


class Setting(msgspec.Struct, frozen=True):
    """What is known of the session beside the hook's input."""

    project_folder: str
    branch: str | None = None
    reader_state: bytes | None = None


def attempt_of(readers: Readers, agent: Agent, report: HookInput, setting: Setting, now: int) -> Observation:
    reader = readers.of_agent(agent.name, Path(report.transcript_path), setting.reader_state)
    request = ToolCall(*agent.hook.as_transcribed(report.tool_name, report.tool_input))
    context = HookContext(report.session_id, report.cwd, setting.project_folder, setting.branch)
    return reader.hooked_attempt(report.tool_use_id, request, context, now)


def branch_at(folder: str) -> str | None:
    """None outside a checkout."""
    try:
        found = pygit2.discover_repository(folder) if folder.startswith("/") else None
        if found is None:
            return None
        target = pygit2.Repository(found).references["HEAD"].target
    except (pygit2.GitError, OSError, ValueError, KeyError):
        return None
    return target.removeprefix("refs/heads/") if isinstance(target, str) else ""
