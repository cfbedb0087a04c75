"""The table of agents. To add one, give it a folder beside this file, and a line here.

The hook loads only the agent that it serves, so `AGENTS` is made when it is first imported.
"""

from fleet_memory.agents.agent import Agent

CLASSES = {
    "claude-code": "ClaudeCode",
    "codex": "Codex",
    "gemini-cli": "GeminiCli",
    "copilot-cli": "CopilotCli",
    "opencode": "OpenCode",
    "crush": "Crush",
}
"""By its name, which with underscores is its folder's, each agent's subclass of `Agent`."""

AGENTS: dict[str, Agent]

_loaded: dict[str, Agent] = {}


def agent_named(name: str) -> Agent:
    folder = __import__(f"{__package__}.{name.replace('-', '_')}", fromlist=[CLASSES[name]])
    return _loaded.setdefault(name, getattr(folder, CLASSES[name])())


def hookable() -> dict[str, Agent]:
    """Those for which there is a hook. The others are only read."""
    return {name: agent for name in CLASSES if (agent := agent_named(name)).hook.events}


def agent_titles(conjunction: str, *, hooked: bool = False) -> str:
    """For a sentence: "A, B and C"."""
    *others, last = (agent_named(name).title for name in (hookable() if hooked else CLASSES))
    return f"{', '.join(others)} {conjunction} {last}"


def __getattr__(name: str) -> dict[str, Agent]:
    if name != "AGENTS":
        raise AttributeError(name)
    agents = globals()[name] = {each: agent_named(each) for each in CLASSES}
    return agents
