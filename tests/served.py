"""A real `harness serve` for a test, and waiting for what it does."""

import time

import pytest

from tools.benchmarks.serving.process import Served


def eventually(condition, seconds=60):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


@pytest.fixture
def served(home):
    """Write policy.toml and rules to `home`, then call `served.start()`. It is killed after the test."""
    with Served(home) as service:
        yield service
