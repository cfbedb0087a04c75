"""Stands in for an agent that keeps rerunning a failing test, until its input closes."""

import json
import os
import select
import sys
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

REPO = "forge.example/acme/shop"
FILE = "src/checkout/totals.py"
_SECONDS_A_CALL = 1.5


def work(events: Path, pace: float) -> None:
    run = os.environ["HARNESS_RUN"]
    print(os.getpid(), run, flush=True)
    edit = {"tool": "Edit", "action": "edit", "result": "ok", "paths": [FILE], "flags": ["code-edit"]}
    check = {"tool": "Bash", "action": "verify", "result": "failed", "programs": ["pytest"], "digest": "7e57"}
    place = {"harness": os.environ["HARNESS_NAME"], "run": run, "repo": REPO, "branch": "fix-rounding"}
    for number in count():
        call = {"id": f"synthetic:{run}:{number}", "at": datetime.now(UTC).isoformat(), "type": "tool"}
        with events.open("a") as file:
            file.write(json.dumps(call | place | (check if number else edit)) + "\n")
        if select.select([sys.stdin], [], [], _SECONDS_A_CALL * pace)[0]:
            sys.exit(1)


if __name__ == "__main__":
    work(Path(sys.argv[1]), float(sys.argv[2]))
