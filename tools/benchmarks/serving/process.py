"""A real `harness serve` in a child process."""

import os
import signal
import subprocess
from pathlib import Path
from typing import Any, Self

from policy_service.api.groups import Api
from policy_service.config.home import Home
from policy_service.rpc.connect import connect
from tools.benchmarks.bench import HARNESS, BenchmarkError


class Served:
    """As a context manager, it kills what still runs at the end."""

    def __init__(self, folder: Path) -> None:
        self.home = Home.at(folder)
        self.process: subprocess.Popen[str] | None = None
        self._log = folder / "serve.log"

    @property
    def api(self) -> Api:
        return connect(home=self.home)

    @property
    def log(self) -> str:
        return self._log.read_text()

    def start(self, **options: Any) -> Self:
        """Returns once it listens. `options` go to Popen."""
        environment = os.environ | {"HARNESS_POLICY_HOME": str(self.home.state_folder)}
        with self._log.open("a") as log:
            self.process = subprocess.Popen(
                [HARNESS, "serve"], stdout=subprocess.PIPE, stderr=log, text=True, env=environment, **options
            )
        assert self.process.stdout
        with self.process.stdout as output:
            if not output.readline().startswith("Serving"):
                raise BenchmarkError(f"the service did not start:\n{self.log[-2000:]}")
        return self

    def stop(self, number: int = signal.SIGTERM) -> int:
        """Gives the exit code."""
        assert self.process
        self.process.send_signal(number)
        return self.process.wait(60)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.process:
            self.stop(signal.SIGKILL)
