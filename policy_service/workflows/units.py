"""The system's service manager: a systemd user unit, or a launchd agent."""

import os
import plistlib
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.parsers.expat import ExpatError

import platformdirs

from harness_policy.errors import RefusedError

_NAME = "harness-policy"
_RESTART_SECONDS = 10
_Command = tuple[str, ...]


@dataclass(frozen=True)
class Unit:
    """A manager's file for the service, and the commands that act on it."""

    file: Path
    load: tuple[_Command, ...]
    """These also start it."""
    start: _Command
    unload: _Command

    def content(self, command: Sequence[str], environment: Mapping[str, str]) -> bytes:
        """A service that exits with 0 was told to stop, or found another running, and is left down."""
        raise NotImplementedError

    def has(self, variables: Mapping[str, str]) -> bool:
        """Whether the file gives the service these."""
        raise NotImplementedError


class _Systemd(Unit):
    def content(self, command: Sequence[str], environment: Mapping[str, str]) -> bytes:
        lines = [
            *("[Unit]", "Description=Guardrails for coding agents", "", "[Service]"),
            f"ExecStart=:{' '.join(map(_quoted, command))}",  # The colon keeps a `$` as it is.
            "ExecReload=kill -HUP $MAINPID",
            *_assignments(environment),
            *("WorkingDirectory=/", "Restart=on-failure", f"RestartSec={_RESTART_SECONDS}"),
            *("", "[Install]", "WantedBy=default.target", ""),
        ]
        return os.fsencode("\n".join(lines))

    def has(self, variables: Mapping[str, str]) -> bool:
        return set(_assignments(variables)) <= set(os.fsdecode(self.file.read_bytes()).splitlines())


def _assignments(variables: Mapping[str, str]) -> list[str]:
    return ["Environment=" + _quoted(f"{name}={value}") for name, value in variables.items()]


def _quoted(word: str) -> str:
    escaped = re.sub(r'[\x00-\x1f"\\]', lambda found: f"\\x{ord(found[0]):02x}", word)
    return f'"{escaped.replace("%", "%%")}"'


class _Launchd(Unit):
    def content(self, command: Sequence[str], environment: Mapping[str, str]) -> bytes:
        return plistlib.dumps(
            {
                "Label": _NAME,
                "ProgramArguments": list(command),
                "EnvironmentVariables": dict(environment),
                "RunAtLoad": True,
                "KeepAlive": {"SuccessfulExit": False},
                "ThrottleInterval": _RESTART_SECONDS,
            }
        )

    def has(self, variables: Mapping[str, str]) -> bool:
        try:
            given = plistlib.loads(self.file.read_bytes()).get("EnvironmentVariables", {})
        except (ValueError, ExpatError):
            return False
        return all(given.get(name) == value for name, value in variables.items())


def users_unit(platform: str = sys.platform) -> Unit:
    if platform == "darwin":
        file, domain = Path.home() / f"Library/LaunchAgents/{_NAME}.plist", f"gui/{os.getuid()}"
        return _Launchd(
            file,
            load=(("launchctl", "bootstrap", domain, str(file)),),
            start=("launchctl", "kickstart", f"{domain}/{_NAME}"),
            unload=("launchctl", "bootout", f"{domain}/{_NAME}"),
        )
    name, systemctl = f"{_NAME}.service", ("systemctl", "--user")
    return _Systemd(
        platformdirs.user_config_path("systemd") / "user" / name,
        load=((*systemctl, "daemon-reload"), (*systemctl, "enable", "--now", name)),
        start=(*systemctl, "start", name),
        unload=(*systemctl, "disable", "--now", name),
    )


def tell_manager(command: _Command) -> None:
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=120)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise RefusedError(f"`{' '.join(command)}` could not be run ({error})") from None
    if done.returncode:
        said = " ".join(done.stderr.decode(errors="replace").split()) or f"exit code {done.returncode}"
        raise RefusedError(f"`{' '.join(command)}` failed ({said})")
