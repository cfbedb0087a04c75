"""A real `harness serve` in a child process."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from policy_service.api.connect import connect
from policy_service.home import Home


def eventually(condition, seconds=60):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


class Served:
    def __init__(self, folder):
        self.home = Home.at(folder)
        self.process = None
        self._log = folder / "serve.log"

    @property
    def api(self):
        return connect(home=self.home)

    @property
    def log(self):
        return self._log.read_text()

    def start(self, **options):
        """Returns once it listens. `options` go to Popen."""
        command = [Path(sys.executable).with_name("harness"), "serve"]
        environment = os.environ | {"HARNESS_POLICY_HOME": str(self.home.state_folder)}
        with self._log.open("a") as log:
            self.process = subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=log, text=True, env=environment, **options
            )
        with self.process.stdout as output:
            assert output.readline().startswith("Serving"), self.log
        return self

    def stop(self, number=signal.SIGTERM):
        """Gives the exit code."""
        self.process.send_signal(number)
        return self.process.wait(60)


@pytest.fixture
def served(home):
    """Write policy.toml and rules to `home`, then call `served.start()`. It is killed after the test."""
    service = Served(home)
    yield service
    if service.process:
        service.stop(signal.SIGKILL)
