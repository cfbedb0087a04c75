"""What an agent tells its hook."""

import json
from hashlib import sha256
from pathlib import Path
from typing import Any

from msgspec import Struct

from fleet_memory.agents.agent import Agent
from fleet_memory.agents.decoding import LineDecoder
from fleet_memory.agents.limits import clipped
from fleet_memory.agents.observation import BadLineError
from fleet_memory.ingest.discover import database_owner
from harness_policy.errors import RefusedError


class HookInput(Struct):
    """The JSON that an agent gives its hook."""

    hook_event_name: str = ""
    session_id: str = ""
    transcript_path: str = ""
    cwd: str = ""
    source: str = ""
    agent_id: str = ""
    """Set inside a subagent."""
    tool_name: str = ""
    tool_use_id: str = ""
    tool_input: dict[str, Any] = {}
    stop_hook_active: bool = True
    """Whether a hook has sent the agent back in this turn. In doubt it has, so that no loop can start."""
    is_last_turn: bool = False
    """As in `Question`."""
    harness_policy_trial: str = ""
    """Set by `harness doctor`. Such a call is always refused, with this word, and leaves no trace."""

    def request_hash(self) -> str:
        """The same only for the same tool, input and folder. The agent's remarks on its call are left out."""
        asked = {key: value for key, value in self.tool_input.items() if key not in self._remarks()}
        return sha256(json.dumps([self.tool_name, self.cwd, asked], sort_keys=True).encode()).hexdigest()

    def _remarks(self) -> tuple[str, ...]:
        """To an MCP tool, a description may be the very thing that it writes."""
        return () if self.tool_name.startswith("mcp__") else ("description",)

    def transcripts(self, agent: Agent) -> list[Path]:
        """Those that exist so far: the session's, then the subagent's own."""
        main = Path(self.transcript_path)
        if not main.is_absolute() or not (main.suffix == ".jsonl" or database_owner(str(main)) == agent.name):
            return []
        try:
            own = agent.subagent_transcripts(main, self.agent_id) if self.agent_id else []
            return [path for path in (main, *own) if path.is_file()]
        except (OSError, ValueError):
            return []

    def subagent_transcripts(self, agent: Agent) -> list[Path]:
        """Those of all the session's subagents, where the agent keeps them by the session's."""
        try:
            return [path for main in self.transcripts(agent)[:1] for path in agent.subagent_transcripts(main)]
        except OSError:
            return []


_REPORTS = LineDecoder(HookInput)


def read_hook_input(text: str | bytes) -> HookInput:
    """As leniently as a transcript's line, so that both give the same call."""
    try:
        report = _REPORTS.decode(text)[0]
    except BadLineError as error:
        raise RefusedError(f"the hook's input cannot be read: {error}") from None
    report.session_id, report.tool_use_id = clipped(report.session_id), clipped(report.tool_use_id)
    return report
