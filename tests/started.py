"""The services that a test's hooks and commands have started in the background."""

from contextlib import suppress
from pathlib import Path

import psutil

from policy_service.processes.background import ARGUMENTS


def started_services(folder):
    """Those whose HOME lies in the folder."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            is_service = tuple(process.cmdline()[-len(ARGUMENTS) :]) == ARGUMENTS
            if is_service and Path(process.environ().get("HOME", "/")).is_relative_to(folder):
                found.append(process)
    return found


def end_started_services(user):
    """Looking through all processes after each test would be slow, so it looks for a start's file first."""
    if any(
        (user / state / "service.start").exists()
        for state in ("harness-policy", ".local/state/harness-policy")
    ):
        for service in started_services(user):
            with suppress(psutil.Error):
                service.kill()
