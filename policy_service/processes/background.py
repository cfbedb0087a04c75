"""Starting the service in the background: once however many ask, and apart from whoever asks.

The hook loads this when it finds no service, so import little here.

A start holds a lock on one file, which is also the new process's output. The service empties and unlocks it
when it is ready. So whoever gets the lock and finds text there has the cause of the last start's failure.
"""

import fcntl
import json
import os
import signal
import subprocess
import sys
import time
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from fleet_memory.agents.table import AGENTS
from harness_policy.errors import STORE_IS_BUSY, RefusedError
from harness_policy.files import privately, replace_file, try_lock
from harness_policy.launcher import python_command
from policy_service.config.home import Home
from policy_service.config.managed import is_managed
from policy_service.processes.probe import service_answers

ARGUMENTS = ("serve", "--background")
NOT_RUNNING = "the service is not running"
RETRY_SECONDS = 60
"""How long hooks leave a start that failed alone, unless policy.toml changes or a busy store is free."""

_SLOW_SECONDS = 30
"""A start that takes longer, as for a migration, no longer keeps each call waiting."""
_BUSY_SECONDS = 1
"""How long a call waits for a store that has already outlasted a start."""
_POLL_SECONDS = 0.05
_SETTINGS_FILE = "service.json"
_START_FILE = "service.start"
_OPERATORS = (
    *("HOME", "USER", "LOGNAME", "PATH", "TMPDIR", "LANG", "LC_ALL", "LC_CTYPE"),
    *(agent.home_variable for agent in AGENTS.values()),
    "XDG_DATA_HOME",
    # For the desktop's notifications, and the way to a forge.
    *("XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS", "DISPLAY", "WAYLAND_DISPLAY"),
    *("SSH_AUTH_SOCK", "SSL_CERT_FILE", "SSL_CERT_DIR"),
    *(case(f"{name}_proxy") for name in ("http", "https", "all", "no") for case in (str.lower, str.upper)),
)


def remember_environment(home: Home) -> None:
    """Keep this process's variables for every later start. Only the operator's processes may call it."""
    kept = {name: os.environ[name] for name in _OPERATORS if name in os.environ}
    settings = {"config": str(home.config_folder), "state": str(home.state_folder), "environment": kept}
    home.state_folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    replace_file(home.state_folder / _SETTINGS_FILE, json.dumps(settings).encode())


def service_environment(home: Home) -> dict[str, str]:
    """The same whoever starts it. Of the caller's own, it has at most HOME."""
    path = os.pathsep.join([str(Path(sys.executable).parent), "/usr/local/bin", os.defpath])
    _, remembered = _remembered(home.state_folder)
    return {"HOME": str(Path.home()), "PATH": path} | remembered | home.variables


def _remembered(state_folder: Path) -> tuple[Home | None, dict[str, str]]:
    with suppress(OSError, ValueError, LookupError, TypeError):
        settings = json.loads((state_folder / _SETTINGS_FILE).read_bytes())
        if state_folder.samefile(settings["state"]):  # A copy of the folder is not the original.
            return Home(Path(settings["config"]), Path(settings["state"])), dict(settings["environment"])
    return None, {}


def start_for_hook(socket: str) -> None:
    """Return once a service answers there. The hook's own timer bounds the wait."""
    home = _home_of(Path(socket).absolute())
    if home is None or not is_on_demand(home):
        raise RefusedError(f"{NOT_RUNNING} (`harness service start` starts it)")
    start(home, is_patient=False)


def _home_of(socket: Path) -> Home | None:
    """An agent may lack the operator's variables, and a service with another policy.toml would lift holds."""
    own, folder = Home.of_user(), socket.parent
    if socket.name != own.socket.name:
        return None
    if remembered := _remembered(folder)[0]:
        return remembered
    if socket == own.socket:
        return own
    return Home.at(folder) if Home.at(folder).config_file.exists() else None


def is_on_demand(home: Home) -> bool:
    """If policy.toml is not TOML, the last good one says. Without either it is: the start names the fault."""
    for file in (home.config_file, home.last_good_config):
        try:
            settings = tomllib.loads(file.read_text(encoding="utf-8-sig"))
            return settings["service"]["on_demand"] is not False or is_managed()
        except (ValueError, RecursionError):
            continue
        except (OSError, LookupError, TypeError):
            break
    return True


def start(home: Home, *, is_patient: bool = True) -> None:
    """Return once a service answers. Unless `is_patient`, a start that has just failed is not repeated."""
    home.state_folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    has_tried, began = False, time.monotonic()
    while not service_answers(home):
        with _start_file(home) as file:
            age = time.time() - os.fstat(file.fileno()).st_mtime
            if not try_lock(file):
                if not is_patient and age > _SLOW_SECONDS and file.read(1):
                    raise RefusedError("the service is still starting")
            elif not is_served(home):  # Else one that was started otherwise is on its way up, or down.
                version, *said = file.read().decode(errors="replace").splitlines() or [""]
                cause, is_recent = _cause(home, said), not is_patient and 0 <= age < RETRY_SECONDS
                was_busy = cause.startswith(STORE_IS_BUSY)
                if not was_busy and (has_tried or (is_recent and version == _config_version(home))):
                    raise RefusedError(f"the service cannot start ({cause})")
                if not (has_tried or (was_busy and is_recent and _is_store_open(home))):
                    _spawn(home, file)
                    has_tried = True
                elif has_tried or time.monotonic() - began > _BUSY_SECONDS:
                    raise RefusedError(f"the service must wait, since {STORE_IS_BUSY} {home.store}")
        time.sleep(_POLL_SECONDS)


def _cause(home: Home, said: list[str]) -> str:
    """A refusal's first line, or a traceback's last."""
    refusals = [line.removeprefix("error: ") for line in said if line.startswith("error: ")]
    return (refusals or said[-1:] or [f"it ended without a word; see {home.log}"])[0]


def _is_store_open(home: Home) -> bool:
    """By DuckDB's own lock. Only for a hook: closing the file would end any lock of this process on it."""
    try:
        with home.store.open("r+b") as file:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _config_version(home: Home) -> str:
    try:
        found = home.config_file.stat()
    except OSError:
        return "none"
    return f"{found.st_ino}:{found.st_size}:{found.st_ctime_ns}"


def _spawn(home: Home, output: BinaryIO) -> None:
    output.truncate(0)
    output.write(f"{_config_version(home)}\n".encode())
    subprocess.run(
        python_command("cli", *ARGUMENTS),
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        cwd="/",
        env=service_environment(home),
        umask=0o022,
        preexec_fn=_leave_the_caller,
    )


def _leave_the_caller() -> None:
    if os.fork():
        os._exit(0)
    os.setsid()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # The hook ignores it.
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def announce_ready(home: Home) -> None:
    """For the service: end the wait of those who started it, and forget an earlier failure."""
    with suppress(OSError):
        os.truncate(home.state_folder / _START_FILE, 0)
    with suppress(OSError):
        fcntl.flock(1, fcntl.LOCK_UN)


def is_served(home: Home) -> bool:
    """Whether a service has the folder, be it ready or not."""
    try:
        with home.service_lock.open("rb") as file:
            return not try_lock(file, fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


@contextmanager
def no_start(home: Home) -> Iterator[None]:
    """Wait for a start that is under way, and keep new ones waiting."""
    with _start_file(home) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


@contextmanager
def _start_file(home: Home) -> Iterator[BinaryIO]:
    with open(home.state_folder / _START_FILE, "a+b", buffering=0, opener=privately) as file:
        file.seek(0)
        yield file
