"""Two real agents' processes that edit one file: one under `harness exec`, and one in a plain session."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from tools.benchmarks.bench import HARNESS


def collide(home: Path, transcripts: Path, checkout: Path) -> list[dict[str, Any]]:
    """What each saw: `greeting` from its hook, then `collisions` after `seconds`.

    The service of `home` must be following `transcripts`.
    """
    (agent := home / "claude").symlink_to(Path(__file__).with_name("editor.py"))
    environment = os.environ | {"HARNESS_POLICY_HOME": str(home)}
    with ExitStack() as stack:
        ends = []
        for session, prefix in {"supervised": [HARNESS, "exec", "nightly", "--"], "plain": []}.items():
            own = [session, transcripts / f"{session}.jsonl", HARNESS.with_name("harness-policy")]
            command = list(map(str, [*prefix, sys.executable, agent, *own]))
            process = subprocess.Popen(
                command,
                cwd=checkout,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            stack.enter_context(process)
            assert process.stdin and process.stdout
            ends.append((process.stdin, process.stdout))
        greetings = [output.readline().strip() for _, output in ends]
        for given, _ in ends:
            print(file=given, flush=True)
        return [
            json.loads(output.readline()) | {"greeting": greeting}
            for (_, output), greeting in zip(ends, greetings, strict=True)
        ]
