"""Running a command of `policy.toml`. No shell reads it, and what it prints is dropped."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence

from aggregates.private import users_umask
from policy_service.agents.tree import signal_group

KILLED = "was killed"


def run_command(
    command: Sequence[str], variables: Mapping[str, str], seconds: float, given: bytes = b""
) -> str | None:
    """Why it failed, in words that follow its name, or None. `given` is its standard input."""
    try:
        child = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",  # inside a project, Harness would take a bare name for that project's harness
            env={**os.environ, **variables},
            start_new_session=True,
            umask=users_umask(),
        )
    except OSError as error:
        return f"could not be started: {error.strerror}"
    with child:
        try:
            child.communicate(given, seconds)
        except subprocess.TimeoutExpired:
            signal_group(child.pid, signal.SIGKILL)
            return f"{KILLED} after {seconds:g}s"
    if child.returncode < 0:
        return f"was ended by signal {-child.returncode}"
    return f"exited with {child.returncode}" if child.returncode else None
