"""Whether the agents call the installed hooks, and those can give the answers of the rules in force."""

import json
import re
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from uuid import uuid4

from fleet_memory.agents.agent import Agent
from fleet_memory.agents.hook_settings import InstalledHook
from fleet_memory.agents.table import hookable
from fleet_memory.derive.lookups import project_folders, unhooked_sessions
from harness_policy.store.sql import Database
from harness_policy.text import clipped, counted
from harness_policy.times import DAY
from policy_engine.live.running import RunningRule
from policy_service.config.home import Home
from policy_service.features.doctor.finding import DoctorFinding, failure, warning
from policy_service.features.hooks.answers import TRIAL_REFUSED, answer_to_trial
from policy_service.features.hooks.install import TIMEOUT_SECONDS, fails_closed, installed_at, installed_hooks
from policy_service.processes.background import NOT_RUNNING
from policy_service.runtime.workspace import Workspace

_RECENT = 2 * DAY
_PROJECTS_SINCE = 30 * DAY
_MOST_SESSIONS = 10
_LET_THROUGH = "it was let through, as by a service or a hook of an earlier release"
_FAULT = re.compile(r'(?:unchecked|refuse then): (.*?)\.(?: Run `|"|$)', re.MULTILINE)
"""The cause in what the hook says when it fails, open or closed."""


def check_hooks(
    workspace: Workspace, db: Database, running: Sequence[RunningRule]
) -> Iterator[DoctorFinding]:
    hooked, now = _hooked(), workspace.now()
    if hooked and workspace.service:
        workspace.service.flush_hooks()
    for agent, hooks in hooked.items():
        if missing := [event for event in agent.hook.events if all(each.event != event for each in hooks)]:
            effect = ", so no rule on turn_end can answer it" if "Stop" in missing else ""
            names = ", ".join(agent.hook.events[event] for event in missing)
            problem = f"{agent.title}'s hook is not installed for {names}{effect}"
            yield warning("hook", problem, _install_again(agent, hooks))
        projects = map(Path, project_folders(db, agent.name, now - _PROJECTS_SINCE))
        yield from _check_settings(agent, hooks, list(projects))
        began = installed_at(agent, workspace.home, hooks)
        if sessions := unhooked_sessions(db, agent.name, began, now - _RECENT):
            count = counted(len(sessions), f"recent {agent.title} session")
            named = [f"{session} in {folder or 'an unknown folder'}" for session, folder in sessions]
            yield warning(
                "hook",
                "\n".join([f"{count} made calls that no hook reported:", *named[:_MOST_SESSIONS]]),
                "unless another finding gives the cause: the service was down, the agent was started without "
                "hooks, or the session must be restarted",
            )
    waiting = sorted(
        {each.rule.name for each in running if each.acts and each.rule.on in ("call", "turn_end")}
    )
    if waiting and not hooked and not workspace.config.server.members:  # A hub need have no agents.
        problem = f"no agent's own settings have the hook, so nothing is prevented by {', '.join(waiting)}"
        yield warning("hook", problem, f"run `harness hooks install {'|'.join(hookable())}`")


def try_hooks(home: Home, here: Path) -> Iterator[DoctorFinding]:
    """Never in the service: an agent can edit the lines, which would then run with its standing."""
    for agent, hooks in _hooked().items():
        yield from _check_settings(agent, hooks, [here, *here.parents])
        for hook in {each.command: each for each in hooks}.values():
            if not (fault := _trial_fault(home, hook.command)):
                continue
            problem = f"a trial call through {agent.title}'s hook in {hook.file} was not judged: {fault}"
            if NOT_RUNNING in fault:
                yield warning("hook", problem, "run `harness service start`")
            elif fault == _LET_THROUGH:
                yield failure("hook", problem, "run `harness setup`")
            elif fault.startswith(("the service", "no answer")):
                yield failure("hook", problem, "mend that, then run `harness service start`")
            else:
                yield failure("hook", problem, _install_again(agent, [hook, *hooks]))
            break  # Its other lines would say the same.


def _hooked() -> dict[Agent, list[InstalledHook]]:
    return {agent: hooks for agent in hookable().values() if (hooks := installed_hooks(agent))}


def _check_settings(
    agent: Agent, hooks: list[InstalledHook], projects: list[Path]
) -> Iterator[DoctorFinding]:
    return (failure("hook", *each) for each in agent.hook_obstacles(hooks, projects))


def _install_again(agent: Agent, hooks: Sequence[InstalledHook]) -> str:
    flags = " --fail-closed" * fails_closed(hooks) + " --managed" * hooks[0].is_managed
    return f"run `harness hooks install {agent.name}{flags}` again"


def _trial_fault(home: Home, command: str) -> str | None:
    word = uuid4().hex
    given = {
        "hook_event_name": "PreToolUse",
        "session_id": f"trial-{word}",
        "cwd": "/",
        "tool_name": "Bash",
        "tool_input": {"command": "true"},
        "harness_policy_trial": word,
    }
    try:
        done = subprocess.run(
            command,
            shell=True,
            input=json.dumps(given),
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            cwd="/",
            timeout=TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return f"it took more than {TIMEOUT_SECONDS} seconds"
    said = done.stdout + done.stderr
    if answer_to_trial(word, home).for_model in said:
        return None
    if TRIAL_REFUSED in said:
        return f"it asks a service other than this one, at {home.socket}"
    if told := _FAULT.search(said):
        return told[1]
    if not said and not done.returncode:
        return _LET_THROUGH
    last = clipped((said.strip().splitlines() or ["it printed nothing"])[-1], 300)
    return f"its program is missing or broken ({last})"
