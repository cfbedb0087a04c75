"""Telling whether a hook was called by its agent, or by someone who is trying it out."""

import re
from pathlib import PurePosixPath

import psutil

from fleet_memory.agents.agent import Agent
from fleet_memory.agents.table import AGENTS

_PROGRAMS = {name: re.compile(f"(^|/)({agent.program})$") for name, agent in AGENTS.items()}
_SHELL = re.compile(r"(ba|da|z|k|fi)?sh")
_RUNS_A_COMMAND = re.compile(r"-l?c")
_INTERPRETER = re.compile(r"node(js)?|bun|deno|python[\d.]*|(ba|da|z|k)?sh", re.I)


def agent_process(agent: Agent, hook_parent: int) -> int | None:
    """The pid of the hook's parent, past any `sh -c`, if that is the agent's program."""
    try:
        process: psutil.Process | None = psutil.Process(hook_parent) if hook_parent > 1 else None
        while process and _only_passes_on(process.cmdline()):
            process = process.parent()
        return process.pid if process and any(map(_PROGRAMS[agent.name].search, _programs(process))) else None
    except psutil.Error:
        return None


def program_of(process: psutil.Process) -> str | None:
    """The name of the agent whose program the process is."""
    try:
        programs = _programs(process)
    except psutil.Error:
        return None
    return next((agent for agent, pattern in _PROGRAMS.items() if any(map(pattern.search, programs))), None)


def _only_passes_on(words: list[str]) -> bool:
    return (
        len(words) > 2
        and bool(_SHELL.fullmatch(PurePosixPath(words[0]).name))
        and any(map(_RUNS_A_COMMAND.fullmatch, words[1:3]))
    )


def _programs(process: psutil.Process) -> list[str]:
    """Its name and executable, and for an interpreter its script."""
    name, *arguments = process.cmdline() or [""]
    scripts = [word for word in arguments if not word.startswith("-")][:1]
    return [name, process.exe(), *(scripts if _INTERPRETER.fullmatch(PurePosixPath(name).name) else [])]
