"""The process that holds the live demo together: the scratch service, its agents and the story."""

import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from threading import Lock, Thread
from typing import NoReturn

import psutil

from harness_policy.launcher import python_command
from policy_service.agents.tree import NO_GROUP, end_tree
from policy_service.demo.live import end_runs
from policy_service.home import Home

_starting_a_child = Lock()


def main(home: Home, pace: float) -> None:
    _in_background(lambda: _clear_away_at_end_of_input(home))
    # The audience may leave while these load.
    from policy_service.demo.fleet import LiveFleet
    from policy_service.demo.setting import STUCK, prepare
    from policy_service.demo.story import tell
    from policy_service.live.serve import serve

    fleet = LiveFleet(home.state_folder / "fleet.jsonl")
    prepare(home, fleet)

    def start_agent() -> "subprocess.Popen[str]":
        agent = python_command("policy_service.demo.stuck_agent", str(fleet.file), str(pace))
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
