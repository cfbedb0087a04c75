"""Checks of what an agent gives its hook, and of the settings that the hook is installed in."""

import json
import os
from typing import Any
from unittest.mock import patch

from cli import hook
from fleet_memory.agents.agent import Agent
from fleet_memory.agents.base import HookContext
from fleet_memory.agents.table import AGENTS, hookable
from harness_policy.errors import RefusedError
from harness_policy.files import text_of
from policy_service.config.home import Home
from policy_service.features.hooks.attempts import Setting, attempt_of
from policy_service.features.hooks.install import install_hook, installed_hooks, uninstall_hook
from policy_service.features.hooks.report import read_hook_input
from tests.policy_service.features.hooks.calls import FORCE_PUSH
from tests.support import START
from tools.fuzz.calls import check_limits
from tools.fuzz.readers import READERS
from tools.fuzz.scratch import Scratch

_SHELLS = {"claude-code": "Bash", "codex": "Bash", "gemini-cli": "run_shell_command"}


class _UnconnectedHook(hook._Hook):
    """The hook program, up to where it would open the socket."""

    posted: tuple[str, bytes] | None = None

    def _post(self, text: str) -> dict[str, str]:
        self.posted = self._agent, text.encode(errors="replace")
        return {}


def hook_input(name: str, data: bytes, scratch: Scratch) -> bool:
    """The service reads what the hook passes on, and no key hides a command. Cursor's is not judged."""
    program = _UnconnectedHook([name, "--socket", str(scratch.folder / "none")])
    text = data.decode(errors="replace").removeprefix("\ufeff")
    inherited = {"COPILOT_CLI": "1"} if b"events.jsonl" in data else {}
    try:
        with patch.object(hook, "_read_input", lambda: text), patch.dict(os.environ, inherited):
            program._ask()
    except ValueError as error:
        assert "hook_event_name" in str(error), error
    if not program.posted:
        return False
    agent, report = AGENTS[program.posted[0]], read_hook_input(program.posted[1])
    assert agent.name != "claude-code" or "cursor_version" not in hook._object_in(text)
    assert report.hook_event_name == program._event
    report.request_hash(), report.transcripts(agent), report.subagent_transcripts(agent)
    check_limits(attempt := attempt_of(READERS, agent, report, Setting("/w/app"), START))
    if (report.tool_name, report.tool_input.get("command")) == (_SHELLS.get(agent.name, "bash"), FORCE_PUSH):
        assert "force-push" in attempt.flags
    context = HookContext(report.session_id, report.cwd, "", None)
    check_limits(READERS.of_agent(agent.name, scratch.folder, None).hooked_turn_end(context, START))
    return True


def any_hook_input(data: bytes, scratch: Scratch) -> bool:
    return sum(hook_input(name, data, scratch) for name in hookable()) > 0


def settings(data: bytes, scratch: Scratch) -> bool:
    return sum(_installs(agent, data, scratch) for agent in hookable().values()) > 0


def _installs(agent: Agent, data: bytes, scratch: Scratch) -> bool:
    """A refusal names the file and leaves it. Otherwise the hook is there, and all else stays."""
    path, home = scratch.file(agent.settings_path(), data), Home.at(scratch.folder)
    agent.hook_obstacles(installed_hooks(agent), [])
    try:
        install_hook(agent.name, home, fail_closed=len(data) % 2 == 0)
    except RefusedError as error:
        assert str(path) in str(error) and path.read_bytes() == data
        return False
    events = [each.event for each in installed_hooks(agent)]
    assert sorted({*events} if agent.hook.owns_file else events) == sorted(agent.hook.events)
    assert not install_hook(agent.name, home, fail_closed=len(data) % 2 == 0).changed
    uninstall_hook(agent.name)
    assert not installed_hooks(agent)
    if not agent.hook.owns_file and b"hook " + agent.name.encode() not in data:
        before, after = _values(text_of(data).strip() or "{}"), _values(path.read_text())
        assert before == after, (before, after)
    return True


def _values(text: str) -> Any:
    """Without empty entries for hooks. A number is as the agent reads it, and `Infinity` is none."""
    found = json.loads(text, parse_constant=str)
    hooks = {event: groups for event, groups in (found.get("hooks") or {}).items() if groups}
    return found | {"hooks": hooks}
