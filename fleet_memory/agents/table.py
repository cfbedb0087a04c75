"""The table of agents. To add one, give it a folder beside this file, and list it here."""

from fleet_memory.agents.claude_code import ClaudeCode
from fleet_memory.agents.codex import Codex

AGENTS = {agent.name: agent for agent in (ClaudeCode(), Codex())}


def agent_titles(conjunction: str) -> str:
    """For a sentence: "A, B and C"."""
    *others, last = (agent.title for agent in AGENTS.values())
    return f"{', '.join(others)} {conjunction} {last}"
