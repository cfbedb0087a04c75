"""Scripts: one call in the transcript, whose commands reach the hook as parts, under ids of their own."""

from fleet_memory.agents.observation import Observation
from fleet_memory.agents.table import AGENTS
from fleet_memory.derive.namesakes import IS_HOOKED

_TOOLS = {name: agent.hook.script_tool for name, agent in AGENTS.items() if agent.hook.script_tool}
_PART_IDS = tuple(f"attempt:{name}:{AGENTS[name].hook.script_part}" for name in _TOOLS)

IS_SCRIPT = (
    "(" + " OR ".join(f"adapter = '{name}' AND tool = '{tool}'" for name, tool in _TOOLS.items()) + ")"
)
IS_PART = f"({IS_HOOKED} AND (" + " OR ".join(f"id ^@ '{start}'" for start in _PART_IDS) + "))"


def is_script(seen: Observation) -> bool:
    return _TOOLS.get(seen.adapter) == seen.tool


def is_part(attempt: Observation) -> bool:
    """Of a start that a hook reported."""
    return attempt.id.startswith(_PART_IDS)
