import os
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

from cli.main import main
from fleet_memory.agents.table import AGENTS
from tests.seeds import THOROUGH
from tests.started import end_started_services, started_services

pytest_plugins = ["tests.process", "tests.gitea", "tests.served", "tests.stores"]

SAMPLES = Path(__file__).parents[2] / "shared" / "samples"

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


_SYSTEM_FIXTURES = {"gitea", "empty_site", "browser", "samples", "served"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Files that are slow for another reason carry the mark themselves."""
    for item in items:
        if _SYSTEM_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.system)


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """Every test gets its own HOME. Returns the folder that holds policy.toml, rules/ and the store."""
    user = tmp_path_factory.mktemp("user")
    for name in list(os.environ):
        if name.startswith(("XDG_", "CLAUDE_", "CODEX_", "OPENCODE_", "CRUSH_", "HARNESS_", "GITHUB_")):
            monkeypatch.delenv(name)
    folder = user / "harness-policy"
    folder.mkdir()
    for agent in AGENTS.values():
        if agent.managed_file:
            monkeypatch.setattr(agent, "managed_file", str(user / agent.managed_file.lstrip("/")))
            monkeypatch.setattr(agent, "managed_file_on_mac", "")
    monkeypatch.setenv("HOME", str(user))
    monkeypatch.setenv("HARNESS_POLICY_HOME", str(folder))
    monkeypatch.setattr("policy_service.config.managed.MANAGED_FILE", user / "etc" / "policy.toml")
    monkeypatch.setattr("policy_service.config.managed.MANAGER_UID", os.getuid())
    yield folder
    end_started_services(user)


@pytest.fixture(autouse=True, scope="session")
def _no_service_is_left(tmp_path_factory):
    """For one whose state folder lies outside its test's HOME."""
    yield
    for service in started_services(tmp_path_factory.getbasetemp()):
        service.kill()


@pytest.fixture
def no_starters(monkeypatch, home, request):
    """For tests of their own rules. A service in this process would arm, judge and verify the pack too.

    A thorough run keeps the pack, so such a test must pass both ways.
    """
    if not THOROUGH and not request.node.get_closest_marker("starters"):
        monkeypatch.setattr("policy_engine.rules.catalog.RULES_FOLDER", home / "no-starters")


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


@pytest.fixture
def inside(monkeypatch, capsys):
    """Like `harness`, but in this process, which saves a second. Use it unless the process is the point."""

    def run(*arguments, code=0, cwd="."):
        monkeypatch.setattr(sys, "argv", ["harness", *map(str, arguments)])
        with chdir(cwd), pytest.raises(SystemExit) as left:
            main()
        out, err = capsys.readouterr()
        assert left.value.code == code, out + err
        return SimpleNamespace(stdout=out, stderr=err)

    return run


@pytest.fixture(scope="session")
def samples():
    if not SAMPLES.is_dir():
        pytest.skip("the real transcripts in ../shared/samples are absent")
    return SAMPLES
