import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from aggregates.store import scratch_store

pytest_plugins = ["tests.gitea", "tests.served"]

SAMPLES = Path(__file__).parents[2] / "shared" / "samples"

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """Every test gets its own HOME. Returns the folder that holds policy.toml, rules/ and the store."""
    user = tmp_path_factory.mktemp("user")
    for name in list(os.environ):
        if name.startswith(("XDG_", "CLAUDE_", "CODEX_", "HARNESS_", "GITHUB_")):
            monkeypatch.delenv(name)
    folder = user / "harness-policy"
    folder.mkdir()
    monkeypatch.setenv("HOME", str(user))
    monkeypatch.setenv("HARNESS_POLICY_HOME", str(folder))
    return folder


@pytest.fixture
def db():
    with scratch_store() as database:
        yield database


@pytest.fixture
def harness():
    """Runs the real command in a child process, and checks its exit code."""

    def run(*arguments, code=0, **options):
        command = [Path(sys.executable).with_name("harness"), *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == code, done.stdout + done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def samples():
    if not SAMPLES.is_dir():
        pytest.skip("the real transcripts in ../shared/samples are absent")
    return SAMPLES
