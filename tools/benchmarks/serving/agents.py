"""Synthetic Claude Code and Codex sessions that write their transcripts a line at a time, and call hooks."""

import json
import os
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from random import Random

from harness_policy.times import clock, format_time
from tools.benchmarks.bench import HARNESS, BenchmarkError
from tools.benchmarks.corpus.claude_code import ClaudeCodeSession
from tools.benchmarks.corpus.codex import CodexSession
from tools.benchmarks.corpus.script import Line, SessionScript

_AGENTS: dict[str, type[ClaudeCodeSession | CodexSession]] = {
    "claude-code": ClaudeCodeSession,
    "codex": CodexSession,
}
_AT_ONCE = 8
_ID_LENGTH = 36


@dataclass(frozen=True)
class _Session:
    agent: str
    cwd: str
    file: Path
    lines: Iterator[Line]


class Agents:
    """A session that ends is replaced by a new one. One thread may write while another calls hooks."""

    def __init__(self, home: Path) -> None:
        self.folder = home / "transcripts"
        self.late_hooks = 0
        """Calls that the hook gave up waiting for."""
        self._home = home
        self._script = SessionScript(Random(1), datetime.now(UTC))
        self._working = [self._start(agent) for agent in _AGENTS for _ in range(_AT_ONCE // len(_AGENTS))]

    def write_line(self, number: int) -> None:
        session = self._working[number % _AT_ONCE]
        if line := next(session.lines, None):
            with session.file.open("a") as file:
                print(json.dumps(line | {"timestamp": format_time(clock())}), file=file)
        else:
            self._working[number % _AT_ONCE] = self._start(session.agent)

    def finish(self) -> int:
        """Write every session to its end. Gives the number of tool calls in all the transcripts."""
        for session in self._working:
            with session.file.open("a") as file:
                for line in session.lines:
                    print(json.dumps(line | {"timestamp": format_time(clock())}), file=file)
        return self._script.calls

    def call_hook(self, number: int) -> None:
        """One call in ten is a force-push by a session of its own, which must be denied."""
        session, flagged = self._working[number % _AT_ONCE], number % 10 == 0
        call = {
            "hook_event_name": "PreToolUse",
            "session_id": f"pusher-{number}" if flagged else session.file.stem[-_ID_LENGTH:],
            "transcript_path": None if flagged else str(session.file),
            "cwd": session.cwd,
            "tool_name": "Bash",
            "tool_use_id": f"hooked-{number}",
            "tool_input": {"command": "git push --force" if flagged else "pytest -q"},
        }
        done = subprocess.run(
            [HARNESS.with_name("harness-policy"), "hook", session.agent, "--fail-closed"],
            input=json.dumps(call),
            env=os.environ | {"HOME": str(self._home), "HARNESS_POLICY_HOME": str(self._home)},
            capture_output=True,
            text=True,
            check=False,
        )
        if "no answer came within" in done.stdout:
            self.late_hooks += 1
        elif done.returncode or (("destructive-command" not in done.stdout) if flagged else done.stdout):
            raise BenchmarkError(f"the hook answered {call} with {done.stdout + done.stderr!r}")

    def _start(self, agent: str) -> _Session:
        cwd = f"/home/synthetic/work/project-{self._script.random.randrange(4)}"
        session = _AGENTS[agent](self._script, cwd)
        file = self.folder / session.path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
        return _Session(agent, cwd, file, session.lines())
