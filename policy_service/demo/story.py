"""The live demo's story. Each step is told once the service, or the process, shows that it has happened."""

import subprocess
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from aggregates.errors import RefusedError
from policy_service.api.connect import connect
from policy_service.api.live import FiresRequest
from policy_service.api.runs import GateRequest
from policy_service.demo.live import Step, StepName
from policy_service.demo.setting import FAILURES, RULE, STUCK
from policy_service.home import Home

Found = TypeVar("Found")

_READING_SECONDS = 8
_PATIENCE_SECONDS = 120


def tell(home: Home, supervisor: "subprocess.Popen[str]", pid: int, run: str, pace: float) -> Iterator[Step]:
    api = connect(home=home)

    def step(name: StepName, text: str) -> Step:
        return Step(name=name, text=text, pid=pid)

    def modes_of_fires() -> list[str]:
        return [fire.mode for fire in api.live.fires(FiresRequest(rule=RULE)).fires if fire.run == run]

    def is_active() -> bool:
        return any((each.rule, each.mode) == (RULE, "active") for each in api.rules.listing().rules)

    print(file=supervisor.stdin, flush=True)
    yield step(
        "started",
        f"A synthetic fleet is at work against a scratch service. One agent, {STUCK}, is a real process "
        f"(pid {pid}). It keeps rerunning a test that fails.",
    )
    time.sleep(_READING_SECONDS * pace)
    yield step(
        "shadow",
        f"The new rule {RULE} stops a run at {FAILURES} failures of one check. First it serves a time in "
        "shadow, where it only logs: 7 days by default, seconds here.",
    )
    if _once(modes_of_fires, f"{RULE} did not fire")[0] == "shadow":
        yield step(
            "shadow_fire",
            f"{RULE} has fired in shadow. The fire is logged for you to judge, and process {pid} goes on.",
        )
    _once(is_active, f"{RULE} did not leave shadow")
    yield step(
        "active",
        "Shadow is over. The rule may stop a run only because the demo's own policy.toml has listed it under "
        "enforce from the start. Only you write your list.",
    )
    _once(lambda: supervisor.poll() is not None, f"{RULE} did not stop process {pid}")
    if "active" not in modes_of_fires():
        raise RefusedError(f"process {pid} was ended before {RULE} could stop it")
    held = api.runs.gate(GateRequest(harness=STUCK)).held
    yield step(
        "stopped",
        f"The rule fired again and stopped process {pid}, which ended with exit code {supervisor.returncode}."
        + f" {STUCK} is now held: it can start no new run." * held,
    )
    time.sleep(_READING_SECONDS * pace)
    yield step("held", "A hold stands until you clear it, or until its rule has stopped matching.")


def _once(find: Callable[[], Found], otherwise: str) -> Found:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not (found := find()):
        if time.monotonic() > deadline:
            raise RefusedError(otherwise)
        time.sleep(0.25)
    return found
