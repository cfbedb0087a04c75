"""The process that holds the live demo together: the scratch service, its agents and the story."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from threading import Lock, Thread
from typing import NoReturn

import psutil

from cli.demo.live import DemoStep, StepName, end_runs
from cli.demo.setting import FAILURES, RULE, STUCK, enforce_rule
from harness_policy.errors import RefusedError
from harness_policy.launcher import python_command
from policy_service.api.events import EventsRequest
from policy_service.api.runs import GateRequest
from policy_service.config.home import Home
from policy_service.features.fires import FiresRequest
from policy_service.processes.probe import wait_until
from policy_service.processes.tree import NO_GROUP, end_tree
from policy_service.rpc.connect import connect

_EVENTS_FILE = "fleet.jsonl"
_READING_SECONDS = 10


def tell(home: Home, start_agent: Callable[[], "subprocess.Popen[str]"], pace: float) -> Iterator[DemoStep]:
    """`start_agent` gives the `harness exec` of a new run of the stuck agent."""
    api = connect(home=home)

    def step(name: StepName, text: str) -> DemoStep:
        return DemoStep(name=name, text=text, pid=pid)

    def has_fired(mode: str) -> bool:
        return any(
            (each.run, each.mode) == (run, mode) for each in api.live.fires(FiresRequest(rule=RULE)).fires
        )

    def is_all_read() -> bool:
        written = (home.state_folder / _EVENTS_FILE).read_text().count(f'"synthetic:{run}:')
        pages = api.events.listing(EventsRequest(run=run, type="tool"))
        return sum(len(page.events) for page in pages) >= written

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
    wait_until(lambda: has_fired("shadow"), f"{RULE} did not fire in shadow")
    wait_until(lambda: supervisor.poll() is None, f"process {pid} has ended", seconds=0)
    yield step(
        "shadow_fire",
        f"{RULE} has fired in shadow. The fire is logged for you to judge, and process {pid} goes on.",
    )
    let_it_be_read()

    supervisor.communicate()  # The agent gives up when its input closes.
    # A failure that was read after the listing would hold the harness before its next run.
    wait_until(is_all_read, f"the events of {run} were not read")
    enforce_rule(home)
    api.admin.reload()
    pid, run = _introduction(supervisor := start_agent())
    yield step(
        "enforced",
        "Only the operator can let a rule stop anything. The demo has now ended shadow and listed the rule "
        f"under enforce in its own policy.toml. {STUCK} tries again, as process {pid}…",
    )
    wait_until(lambda: supervisor.poll() is not None, f"{RULE} did not stop process {pid}")
    wait_until(lambda: has_fired("active"), f"process {pid} ended before {RULE} could stop it", seconds=0)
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
        raise RefusedError(f"the demo's agent did not start (exit code {supervisor.wait()})")
    return int(words[0]), words[1]


_starting_a_child = Lock()


def main(home: Home, pace: float) -> None:
    _in_background(lambda: _clear_away_at_end_of_input(home))
    # The audience may leave while these load.
    from cli.demo.setting import STUCK, LiveFleet, prepare
    from policy_service.serve import serve

    fleet = LiveFleet(home.state_folder / _EVENTS_FILE)
    prepare(home, fleet)

    def start_agent() -> "subprocess.Popen[str]":
        agent = python_command("cli.demo.stuck_agent", str(fleet.file), str(pace))
        with _starting_a_child:
            return subprocess.Popen(
                python_command("cli", "exec", STUCK, "--", *agent),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )

    def narrate() -> None:
        for step in tell(home, start_agent, pace):
            print(step.model_dump_json(), flush=True)

    def begin(_: object) -> None:
        _in_background(fleet.keep_working)
        _in_background(narrate)

    serve(home, begin)


def _in_background(work: Callable[[], None]) -> None:
    """If it fails the demo ends, with the cause last in its log."""

    def run() -> None:
        try:
            work()
        except Exception as error:
            if not _starting_a_child.locked():
                print(error, file=sys.stderr, flush=True)
                os._exit(1)

    Thread(target=run, daemon=True).start()


def _clear_away_at_end_of_input(home: Home) -> NoReturn:
    os.read(0, 1)
    _starting_a_child.acquire()
    end_runs(home)
    end_tree(NO_GROUP, psutil.Process().children)
    # Replacing the process ends its other threads, which would go on writing to the folder.
    os.execv("/bin/rm", ["rm", "-rf", "--", str(home.state_folder)])


if __name__ == "__main__":
    main(Home.at(Path(sys.argv[1])), float(sys.argv[2]))
