"""Synthetic Claude Code and Codex sessions that write a line at a time, and call their installed hooks."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from random import Random
from typing import Any

from harness_policy.times import clock, format_time
from tools.benchmarks.bench import BenchmarkError
from tools.benchmarks.corpus.claude_code import ClaudeCodeSession
from tools.benchmarks.corpus.codex import CodexSession
from tools.benchmarks.corpus.script import Line, ScriptedCall, SessionScript
from tools.benchmarks.serving.hooked import install_hook, time_process

REFUSING_RULE = "destructive-command"

_AGENTS: dict[str, type[ClaudeCodeSession | CodexSession]] = {
    "claude-code": ClaudeCodeSession,
    "codex": CodexSession,
}
_AT_ONCE = 8
_ID_LENGTH = 36
_FORBIDDEN, _FORBIDDEN_EVERY = "git push --force", 10


class _Reckless(SessionScript):
    """Some of its calls must be refused."""

    def _call(self) -> ScriptedCall:
        call = super()._call()
        return call if self.calls % _FORBIDDEN_EVERY else ScriptedCall("shell", _FORBIDDEN, "", failed=True)


@dataclass
class _Session:
    agent: str
    cwd: str
    file: Path
    lines: Iterator[Line]
    is_in_call: bool = False


class Agents:
    """A session that ends is replaced by a new one. A wrong answer from a hook raises."""

    def __init__(self, home: Path) -> None:
        self.folder = home / "transcripts"
        self.calls: dict[str, bool] = {}
        """By the event id of its result, whether each tool call was refused."""
        self.hook_seconds: list[float] = []
        self.late_hooks = 0
        """Calls that the hook gave up waiting for."""
        self._hooks = {agent: install_hook(home, agent) for agent in _AGENTS}
        self._script = _Reckless(Random(1), datetime.now(UTC))
        self._working = [self._start(agent) for agent in _AGENTS for _ in range(_AT_ONCE // len(_AGENTS))]

    def write_line(self, number: int) -> None:
        """That of a prompt, a call or a turn's end goes through the hook first."""
        session = self._working[number % _AT_ONCE]
        if not (line := next(session.lines, None)):
            self._working[number % _AT_ONCE] = self._start(session.agent)
            return
        if given := _hook_input(line):
            self._call_hook(session, given)
        with session.file.open("a") as file:
            print(json.dumps(line | {"timestamp": format_time(clock())}), file=file)
        match line:
            case {"toolUseResult": _} | {"payload": {"type": "token_count"}}:
                session.is_in_call = False

    def finish(self) -> None:
        """Let the calls that are under way end."""
        for number, session in enumerate(self._working):
            while session.is_in_call:
                self.write_line(number)

    def _call_hook(self, session: _Session, given: dict[str, Any]) -> None:
        hook, environment = self._hooks[session.agent]
        own = {
            "session_id": session.file.stem[-_ID_LENGTH:],
            "transcript_path": str(session.file),
            "cwd": session.cwd,
        }
        seconds, output = time_process(["sh", "-c", hook], json.dumps(own | given), environment)
        self.hook_seconds.append(seconds)
        is_forbidden = given.get("tool_input", {}).get("command") == _FORBIDDEN
        if "tool_use_id" in given:
            self.calls[f"{session.agent}:{given['tool_use_id']}"], session.is_in_call = is_forbidden, True
        if "no answer came in time" in output:
            self.late_hooks += 1
        elif (f"rule {REFUSING_RULE} refuses" not in output) if is_forbidden else output:
            raise BenchmarkError(f"the hook answered {given} with {output!r}")

    def _start(self, agent: str) -> _Session:
        cwd = f"/home/synthetic/work/project-{self._script.random.randrange(4)}"
        session = _AGENTS[agent](self._script, cwd)
        file = self.folder / session.path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
        return _Session(agent, cwd, file, session.lines())


def _hook_input(line: dict[str, Any]) -> dict[str, Any]:
    """What the agent tells its hook before it writes the line, if anything."""
    match line.get("payload") or line.get("message") or line:
        case {"content": [{"type": "tool_use", "id": call, "name": tool, "input": given}]}:
            pass
        case {"name": "exec_command", "call_id": call, "arguments": arguments}:
            tool, given = "Bash", {"command": json.loads(arguments)["cmd"]}
        case {"name": "apply_patch" as tool, "call_id": call, "input": patch}:
            given = {"command": patch}
        case {"role": "user", "content": str(prompt)} | {"type": "user_message", "message": prompt}:
            return {"hook_event_name": "UserPromptSubmit", "prompt": prompt}
        case {"subtype": "turn_duration"} | {"type": "task_complete"}:
            return {"hook_event_name": "Stop", "stop_hook_active": False}
        case _:
            return {}
    return {"hook_event_name": "PreToolUse", "tool_name": tool, "tool_use_id": call, "tool_input": given}
