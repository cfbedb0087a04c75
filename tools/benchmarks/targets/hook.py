"""A hook call, through the installed program and a running service that holds a month of events."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from time import perf_counter

from tools.benchmarks.bench import HARNESS, Bench, BenchmarkError, Row

_HOOK = (HARNESS.with_name("harness-policy"), "hook", "claude-code", "--fail-closed")
_CALLS = 101
_FLAGGED_CALLS = 11
_MOST_TIMES = 3


def measure(bench: Bench) -> Iterator[Row]:
    home = bench.new_home()
    shutil.copy(bench.ingested(bench.usual_events)[0].store, home.store)
    home.config_file.write_text('[memory.rules]\nenforce = ["destructive-command"]\n')
    folder = str(home.state_folder)
    environment = {**os.environ, "HOME": folder, "HARNESS_POLICY_HOME": folder}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.

    def hook(session: str, command: str, *, denied: bool = False) -> float:
        seconds, output = _time(_HOOK, _tool_call(session, command), environment)
        if ("rule destructive-command has stopped" not in output) if denied else output:
            raise BenchmarkError(f"the hook answered {command!r} with {output!r}")
        return seconds

    with _serving(environment):
        stops = [hook(f"stopped-{n}", "git push --force", denied=True) for n in range(_FLAGGED_CALLS)]
        # In turns, so that both meet the same load. Other sessions' holds stand meanwhile.
        pairs = [
            (hook("working", "pytest -q"), _time([sys.executable, "-c", "pass"], "", environment)[0])
            for _ in range(_CALLS)
        ]
    usual, bare = map(median, zip(*pairs, strict=True))
    yield Row(
        "a hook call",
        f"{usual * 1000:.0f} ms (a denied force-push: {median(stops) * 1000:.0f} ms)",
        f"python -c pass {bare * 1000:.0f} ms",
        f"{usual / bare:.1f} times the time",
        f"at most {_MOST_TIMES} times",
        usual <= _MOST_TIMES * bare,
    )


def _tool_call(session: str, command: str) -> str:
    return json.dumps(
        {
            "session_id": session,
            "cwd": "/work-of-the-benchmark/app",
            "hook_event_name": "PreToolUse",
            "tool_name": "Bash",
            "tool_use_id": f"call-of-{session}",
            "tool_input": {"command": command},
        }
    )


def _time(command: Sequence[str | Path], given: str, environment: dict[str, str]) -> tuple[float, str]:
    started = perf_counter()
    done = subprocess.run(command, input=given, env=environment, capture_output=True, text=True, check=False)
    seconds = perf_counter() - started
    if done.returncode:
        raise BenchmarkError(f"{command[0]} exited with {done.returncode}:\n{done.stderr[-2000:]}")
    return seconds, done.stdout


@contextmanager
def _serving(environment: dict[str, str]) -> Iterator[None]:
    log = Path(environment["HOME"], "serve.log")
    with (
        log.open("w") as errors,
        subprocess.Popen(
            [HARNESS, "serve"], stdout=subprocess.PIPE, stderr=errors, env=environment
        ) as service,
    ):
        try:
            if not (service.stdout and service.stdout.readline().startswith(b"Serving")):
                raise BenchmarkError(f"the service did not start:\n{log.read_text()[-2000:]}")
            yield
        finally:
            service.terminate()
