"""What an agent tells its hook."""

from pathlib import Path
from typing import Any

from msgspec import Struct

from fleet_memory.agents.agent import Agent
from fleet_memory.agents.base import clipped
from fleet_memory.agents.decoding import LineDecoder
from fleet_memory.agents.observation import BadLineError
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

    def transcripts(self, agent: Agent) -> list[Path]:
        """Those that exist so far: the session's, then the subagent's own."""
        main = Path(self.transcript_path)
        if not main.is_absolute() or main.suffix != ".jsonl":
            return []
        try:
            own = agent.subagent_transcripts(main, self.agent_id) if self.agent_id else []
            return [path for path in (main, *own) if path.is_file()]
        except (OSError, ValueError):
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
