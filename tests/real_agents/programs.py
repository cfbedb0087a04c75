"""How to start each real agent against the scripted model, and what its tools are called."""

import json
import os
import subprocess
from pathlib import Path

import pytest

AGENTS = os.environ.get("REAL_AGENTS", "")
needs_programs = pytest.mark.skipif(not AGENTS, reason="`make test-agents` runs these")

CLAUDE = ["claude", "--permission-mode", "dontAsk", "--allowedTools", "Bash", "mcp__harness-policy", "-p"]


def run(*command, code=0):
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=240)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout + done.stderr


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


class ClaudeCode:
    """The others differ from this one. A tool's method gives the call that the model makes."""

    name = "claude-code"
    start = (*CLAUDE[:4], "Read", "Edit", *CLAUDE[4:])
    """The prompt follows it."""

    def prepare(self, model, monkeypatch):
        """Before the hook is installed."""

    def shell(self, command):
        return "Bash", {"command": command}

    def read(self, path):
        return "Read", {"file_path": str(path)}

    def edit(self, path, old, new):
        return "Edit", {"file_path": str(path), "old_string": old, "new_string": new}


class GeminiCli(ClaudeCode):
    name = "gemini-cli"
    start = ("gemini", "--model", "gemini-2.5-pro", "--yolo", "-p")
    resume = ("--resume", "latest")

    def prepare(self, model, monkeypatch):
        monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", model.url)
        monkeypatch.setenv("GEMINI_API_KEY", "scripted")
        monkeypatch.setenv("GEMINI_CLI_TRUST_WORKSPACE", "true")
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
            "telemetry": {"enabled": False},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        }
        write_json(Path.home() / ".gemini/settings.json", settings)

    def shell(self, command):
        return "run_shell_command", {"command": command}

    def read(self, path):
        return "read_file", {"file_path": path.name}

    def subagent(self, prompt):
        return "invoke_agent", {"agent_name": "generalist", "prompt": prompt}

    def edit(self, path, old, new):
        return "replace", {"file_path": path.name, "old_string": old, "new_string": new, "instruction": "So."}


class CopilotCli(ClaudeCode):
    name = "copilot-cli"
    start = ("copilot", "--allow-all", "-p")
    resume = ("--continue",)

    def prepare(self, model, monkeypatch):
        settings = {
            "PROVIDER_BASE_URL": model.url,
            "PROVIDER_TYPE": "anthropic",
            "PROVIDER_API_KEY": "scripted",
            "MODEL": "claude-sonnet-4.5",
            "OFFLINE": "true",
            "AUTO_UPDATE": "false",
            "ALLOW_ALL": "true",
        }
        for name, value in settings.items():
            monkeypatch.setenv(f"COPILOT_{name}", value)
        monkeypatch.setenv("XDG_CACHE_HOME", f"{AGENTS}/cache")  # It unpacks itself there, slowly.

    def shell(self, command):
        return "bash", {"command": command, "description": "So."}

    def read(self, path):
        return "view", {"path": str(path)}

    def subagent(self, prompt):
        return "task", {"agent_type": "general-purpose", "name": "a", "description": "So.", "prompt": prompt}

    def edit(self, path, old, new):
        return "edit", {"path": str(path), "old_str": old, "new_str": new}


class OpenCode(ClaudeCode):
    name = "opencode"
    start = ("opencode", "run", "--title", "Trial")

    def prepare(self, model, monkeypatch):
        folder = min(Path(AGENTS).glob("node_modules/opencode-linux-*/bin"))
        monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
        for name in ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS", "SHARE"):
            monkeypatch.setenv(f"OPENCODE_DISABLE_{name}", "1")
        monkeypatch.setenv("npm_config_offline", "true")
        provider = {"options": {"baseURL": f"{model.url}/v1"}, "models": {"claude-sonnet-4-5": {}}}
        settings = {"model": "anthropic/claude-sonnet-4-5", "provider": {"anthropic": provider}}
        write_json(Path.home() / ".config/opencode/opencode.json", settings | {"snapshot": False})

    def shell(self, command):
        return "bash", {"command": command}

    def read(self, path):
        return "read", {"filePath": str(path)}

    def edit(self, path, old, new):
        return "edit", {"filePath": str(path), "oldString": old, "newString": new}


class Crush(ClaudeCode):
    """It has no hook, so it is not among `PROGRAMS`."""

    name = "crush"
    start = (f"{AGENTS}/crush/bin/crush", "run", "--quiet")

    def prepare(self, model, monkeypatch):
        """The small model writes titles."""
        own = {"type": "anthropic", "api_key": "scripted", "models": [{"id": "m", "default_max_tokens": 99}]}
        own["models"][0] |= {"context_window": 200_000, "cost_per_1m_out": 2000}
        urls = {"large": model.url, "small": f"{model.url}/aside"}
        settings = {
            "options": {"disable_metrics": True, "disable_provider_auto_update": True},
            "providers": {name: own | {"base_url": url} for name, url in urls.items()},
            "models": {name: {"provider": name, "model": "m"} for name in urls},
        }
        write_json(Path.home() / ".config/crush/crush.json", settings)

    def shell(self, command):
        return "bash", {"command": command, "description": "So."}

    def read(self, path):
        return "view", {"file_path": str(path)}

    def edit(self, path, old, new):
        return "edit", super().edit(path, old, new)[1]


PROGRAMS = [ClaudeCode(), GeminiCli(), CopilotCli(), OpenCode()]
