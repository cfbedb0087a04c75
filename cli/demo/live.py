"""The live demo, as its audience has it: a scratch home, and the steps of a story."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal, get_args

import psutil

from fleet_memory.agents.table import AGENTS
from harness_policy.errors import RefusedError
from harness_policy.launcher import python_command
from harness_policy.models import Model
from policy_service.config.home import Home
from policy_service.processes.run_files import RunFiles
from policy_service.processes.tree import NO_GROUP, end_tree, running_pid

_AGENTS_OWN = [agent.home_variable.partition("_")[0] + "_" for agent in AGENTS.values()]
_USERS_OWN = ("XDG_", "HARNESS_", "GIT_", *_AGENTS_OWN)

StepName = Literal["started", "shadow", "shadow_fire", "enforced", "stopped"]
STEPS: tuple[StepName, ...] = get_args(StepName)


class DemoStep(Model):
    """One step of the live demo's story."""

    name: StepName
    text: str
    pid: int
    """Of the stuck agent's latest process."""


@dataclass(frozen=True)
class LiveDemo:
    """A running live demo."""

    home: Home
    _told: IO[str]
    _log: Path

    def steps(self) -> Iterator[DemoStep]:
        """Each as it happens. The service answers from the first on, and still does after the last."""
        for line in self._told:
            yield (step := DemoStep.model_validate_json(line))
            if step.name == STEPS[-1]:
                return
        cause = ["it was ended"]
        with suppress(FileNotFoundError):
            cause += self._log.read_text(errors="replace").splitlines()
        raise RefusedError(f"the demo broke off: {cause[-1]}")


@contextmanager
def live_demo(pace: float = 1) -> Iterator[LiveDemo]:
    """`pace` multiplies the story's times.

    A process of its own runs the service and the agents, with the scratch folder as its HOME. It clears
    all that away when its input closes, so also if this process is killed.
    """
    with tempfile.TemporaryDirectory(prefix="harness-demo-") as folder:
        home, log = Home.at(Path(folder)), Path(folder) / "demo.log"
        environment = {name: value for name, value in os.environ.items() if not name.startswith(_USERS_OWN)}
        with log.open("w") as errors:
            stage = subprocess.Popen(
                python_command("cli.demo.stage", folder, str(pace)),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                cwd=folder,
                env=environment | {"HOME": folder, "HARNESS_POLICY_HOME": folder},
                start_new_session=True,
            )
        assert stage.stdin
        assert stage.stdout
        try:
            yield LiveDemo(home, stage.stdout, log)
        finally:
            stage.stdin.close()
            stage.wait()
            stage.stdout.close()
            end_runs(home)


def end_runs(home: Home) -> None:
    """Every supervised run of `home`, whoever started it."""

    def supervisors() -> Iterator[psutil.Process]:
        for file in RunFiles(home).running():
            if pid := running_pid(file.supervisor):
                with suppress(psutil.Error):
                    yield psutil.Process(pid)

    end_tree(NO_GROUP, supervisors)
