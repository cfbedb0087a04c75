"""The live demo's story. Each step is told once the service, or the process, shows that it has happened."""

import subprocess
import time
from collections.abc import Callable, Iterator

from aggregates.errors import RefusedError
from policy_service.api.connect import connect
from policy_service.api.live import FiresRequest
from policy_service.api.runs import GateRequest
from policy_service.demo.live import Step, StepName
from policy_service.demo.setting import FAILURES, RULE, STUCK, enforce_rule
from policy_service.home import Home

_READING_SECONDS = 10
_PATIENCE_SECONDS = 60


def tell(home: Home, start_agent: Callable[[], "subprocess.Popen[str]"], pace: float) -> Iterator[Step]:
    """`start_agent` gives the `harness exec` of a new run of the stuck agent."""
    api = connect(home=home)

    def step(name: StepName, text: str) -> Step:
        return Step(name=name, text=text, pid=pid)

    def has_fired(mode: str) -> bool:
        return any(
            (each.run, each.mode) == (run, mode) for each in api.live.fires(FiresRequest(rule=RULE)).fires
        )

    def let_it_be_read() -> None:
        time.sleep(_READING_SECONDS * pace)

    pid, run = _introduction(supervisor := start_agent())
    yield step(
        "started",
        f"A synthetic fleet is at work. One agent, {STUCK}, is a real process (pid {pid}) that keeps "
        "rerunning a test that fails.",
    )
    let_it_be_read()
    yield step(
        "shadow",
        f"The new rule {RULE} is meant to stop a run at {FAILURES} failures of one check. It starts with "
        "7 days in shadow, where it only logs.",
    )
    let_it_be_read()
    _once(lambda: has_fired("shadow"), f"{RULE} did not fire in shadow")
    _once(lambda: supervisor.poll() is None, f"process {pid} has ended", patience=0)
    yield step(
        "shadow_fire",
        f"{RULE} has fired in shadow. The fire is logged for you to judge, and process {pid} goes on.",
    )
    let_it_be_read()

    supervisor.communicate()  # The agent gives up when its input closes.
    enforce_rule(home)
    api.runtime.reload()
    pid, run = _introduction(supervisor := start_agent())
    yield step(
        "enforced",
        "Only the operator can let a rule stop anything. The demo has now ended shadow and listed the rule "
        f"under enforce in its own policy.toml. {STUCK} tries again, as process {pid}…",
    )
    _once(lambda: supervisor.poll() is not None, f"{RULE} did not stop process {pid}")
    _once(lambda: has_fired("active"), f"process {pid} ended before {RULE} could stop it", patience=0)
    held = api.runs.gate(GateRequest(harness=STUCK)).held
    yield step(
        "stopped",
        f"The rule has stopped process {pid} (exit code {supervisor.returncode})."
        + f" {STUCK} is held: it can start no new run." * held,
    )


def _introduction(supervisor: "subprocess.Popen[str]") -> tuple[int, str]:
    """The agent's process id and its run."""
    assert supervisor.stdout
    if not (words := supervisor.stdout.readline().split()):
        raise RefusedError("the demo's agent did not start")
    return int(words[0]), words[1]


def _once(holds: Callable[[], bool], otherwise: str, patience: float = _PATIENCE_SECONDS) -> None:
    deadline = time.monotonic() + patience
    while not holds():
        if time.monotonic() >= deadline:
            raise RefusedError(otherwise)
        time.sleep(0.25)
