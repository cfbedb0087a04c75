import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.real_agents.model import scripted_model
from tests.real_agents.programs import AGENTS


@pytest.fixture
def model(home, monkeypatch):
    """The agents get no variable of the user's, and can reach nothing else."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    folders = [
        Path(sys.executable).parent,
        f"{AGENTS}/claude_agent_sdk/_bundled",
        f"{AGENTS}/codex_cli_bin/bin",
        f"{AGENTS}/node/bin",
        f"{AGENTS}/node_modules/.bin",
    ]
    monkeypatch.setenv("PATH", os.pathsep.join([*map(str, folders), os.defpath]))
    for name in set(os.environ) - {"PATH", "HOME", "HARNESS_POLICY_HOME", "PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    with scripted_model() as scripted:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", scripted.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "scripted")
        monkeypatch.setenv("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
        (home.parent / ".codex").mkdir()
        (home.parent / ".codex/config.toml").write_text(
            "model_provider = 'scripted'\nanalytics.enabled = false\nfeatures.plugins = false\n"
            f"[model_providers.scripted]\nname = 'scripted'\nbase_url = '{scripted.url}/v1'\n"
        )
        yield scripted


@pytest.fixture
def app(tmp_path, monkeypatch):
    subprocess.run(["git", "init", "-q", tmp_path / "app"], check=True)
    monkeypatch.chdir(tmp_path / "app")
    return tmp_path / "app"
