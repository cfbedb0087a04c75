"""A synthetic Claude Code session: it writes each call's line, runs the hook, and writes the result."""

import json
import os
import shlex
import subprocess
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from random import Random
from time import perf_counter
from typing import Any

from harness_policy.times import clock, format_time
from tools.benchmarks.bench import HARNESS, BenchmarkError
from tools.benchmarks.corpus.claude_code import ClaudeCodeSession
from tools.benchmarks.corpus.script import ScriptedCall, SessionScript


class _Directed(SessionScript):
    """One endless turn, whose calls are given one at a time."""

    command = ""

    def turns(self) -> Iterator[Any]:
        yield iter(lambda: ScriptedCall("shell", self.command, self.code(2000)), None)


class HookedSession:
    """Its transcript lies under `folder`, and `hook` is the installed line."""

    def __init__(self, number: int, folder: Path, hook: str, environment: dict[str, str]) -> None:
        self._script = _Directed(Random(f"hooked {number}"), datetime.now(UTC))
        self._cwd = f"/home/synthetic/work/project-{number % 8}"
        session = ClaudeCodeSession(self._script, self._cwd)
        self._file, self._lines = folder / session.path, session.lines()
        self._file.parent.mkdir(parents=True, exist_ok=True)
        self._hook, self._environment = shlex.split(hook), environment
        self.call_ids: list[str] = []

    def call(self, command: str, refused_by: str = "") -> float:
        """Gives the seconds that the hook took to give the right answer."""
        seconds, output = self.ask(command)
        if (f"rule {refused_by} refuses" not in output) if refused_by else output:
            raise BenchmarkError(f"the hook answered {command!r} with {output!r}")
        return seconds

    def ask(self, command: str) -> tuple[float, str]:
        """The hook's time and its output. The previous call's result is written first."""
        self._script.command = command
        given = {
            "session_id": self._file.stem,
            "transcript_path": str(self._file),
            "cwd": self._cwd,
            "hook_event_name": "PreToolUse",
            "tool_name": "Bash",
        } | self._write_up_to_call()
        return time_process(self._hook, json.dumps(given), self._environment)

    def _write_up_to_call(self) -> dict[str, object]:
        with self._file.open("a") as file:
            while True:
                line: dict[str, Any] = next(self._lines)
                print(json.dumps(line | {"timestamp": format_time(clock())}), file=file)
                match line:
                    case {"message": {"content": [{"type": "tool_use", "id": call_id, "input": given}]}}:
                        self.call_ids.append(call_id)
                        return {"tool_use_id": call_id, "tool_input": given}


def install_hook(home: Path, agent: str) -> tuple[str, dict[str, str]]:
    """The installed line, which fails closed, and an environment in which `home` is the user's."""
    environment = os.environ | {"HOME": str(home), "HARNESS_POLICY_HOME": str(home)}
    # An installed package has its bytecode.
    for name in ("PYTHONDONTWRITEBYTECODE", "CLAUDE_CONFIG_DIR", "CODEX_HOME"):
        environment.pop(name, None)
    install = [str(HARNESS), "hooks", "install", agent, "--fail-closed", "--json"]
    return json.loads(subprocess.check_output(install, env=environment))["command"], environment


def time_process(command: Sequence[str], given: str, environment: dict[str, str]) -> tuple[float, str]:
    started = perf_counter()
    done = subprocess.run(command, input=given, env=environment, capture_output=True, text=True, check=False)
    seconds = perf_counter() - started
    if done.returncode:
        raise BenchmarkError(f"{command[0]} exited with {done.returncode}:\n{done.stderr[-2000:]}")
    return seconds, done.stdout
