"""`harness service`: starting, stopping and installing the service that runs in the background."""

import os
import signal
from contextlib import suppress
from pathlib import Path

import psutil

from harness_policy.errors import RefusedError
from harness_policy.files import replace_file
from harness_policy.launcher import is_found_by_pythonpath
from harness_policy.models import Model
from policy_service.api.operation import check_operator
from policy_service.config.home import Home
from policy_service.config.loading import load_config
from policy_service.config.managed import is_managed
from policy_service.features.hooks.install import installed_program
from policy_service.processes import background
from policy_service.processes.probe import PATIENCE_SECONDS, service_answers, wait_until
from policy_service.processes.registry import agent_above, runs_this_installation
from policy_service.processes.tree import identify
from policy_service.workflows.units import Unit, tell_manager, users_unit


class ServiceStatus(Model):
    """How the service stands after a `harness service` command."""

    running: bool
    pid: int | None
    """Null also if the process cannot be seen from here, as in another container."""
    on_demand: bool
    """Whether a hook that finds no service starts it."""
    unit: Path | None
    """The systemd or launchd file, if one is installed."""
    log: Path
    changed: bool = False


def status(home: Home, *, changed: bool = False) -> ServiceStatus:
    process, unit = _process(home), users_unit().file
    return ServiceStatus(
        running=service_answers(home),
        pid=process.pid if process else None,
        on_demand=background.is_on_demand(home),
        unit=unit if unit.exists() else None,
        log=home.log,
        changed=changed,
    )


def remember_operator(home: Home) -> None:
    """So that a hook starts the service as the operator would. An agent's variables are never kept."""
    if not agent_above(home, os.getpid()):
        with suppress(OSError):  # On a full disk the last ones stay.
            background.remember_environment(home)


def start(home: Home) -> ServiceStatus:
    remember_operator(home)
    if service_answers(home):
        return status(home)
    if not is_managed():
        load_config(home.config_file)  # Its faults in full.
    if unit := _unit_of(home):
        tell_manager(unit.start)
        _await_answer(home)
    else:
        background.start(home)
    return status(home, changed=True)


def stop(home: Home) -> ServiceStatus:
    check_operator(home)
    if not home.state_folder.exists():
        return status(home)
    with background.no_start(home):
        if not background.is_served(home):
            return status(home)
        if (process := _process(home)) is None:
            raise RefusedError("the service's process cannot be seen from here; stop it where it runs")
        identity = identify(process.pid)
        with suppress(psutil.NoSuchProcess):
            process.send_signal(signal.SIGTERM)
            process.resume()
        wait_until(
            lambda: not identity or identify(process.pid) != identity,
            f"the service has not ended; `kill -KILL {process.pid}` loses no event",
        )
        return status(home, changed=True)


def install(home: Home) -> ServiceStatus:
    """The manager's service takes the place of any that runs."""
    check_operator(home)
    load_config(home.config_file)
    background.remember_environment(home)
    unit, environment = users_unit(), background.service_environment(home)
    if is_found_by_pythonpath():
        environment["PYTHONPATH"] = os.environ["PYTHONPATH"]
    content = unit.content([installed_program(), *background.ARGUMENTS], environment)
    if before := unit.file.read_bytes() if unit.file.exists() else None:
        with suppress(RefusedError):  # It need not be loaded.
            tell_manager(unit.unload)
    was_running = stop(home).changed or bool(before)
    unit.file.parent.mkdir(parents=True, exist_ok=True)
    replace_file(unit.file, content)
    try:
        for command in unit.load:
            tell_manager(command)
    except RefusedError as error:
        if before:
            replace_file(unit.file, before)
        else:
            unit.file.unlink()
        if was_running:
            background.start(home)
        raise RefusedError(f"{error}; `harness service start` needs no service manager") from None
    _await_answer(home)
    return status(home, changed=True)


def uninstall(home: Home) -> ServiceStatus:
    check_operator(home)
    if not (unit := users_unit()).file.exists():
        return status(home)
    with suppress(RefusedError):  # It need not be loaded, and without its file it never is again.
        tell_manager(unit.unload)
    unit.file.unlink()
    return status(home, changed=True)


def is_outdated(home: Home) -> bool:
    """Whether the service runs other code than this command does, as after an upgrade."""
    return bool((process := _process(home)) and not runs_this_installation(home, process.pid))


def restart(home: Home) -> None:
    stop(home)
    start(home)
    if is_outdated(home):
        raise RefusedError(
            "the service came back from another installation; run `harness service install` again, or "
            "correct the unit of your own that starts it"
        )


def has_unit(home: Home) -> bool:
    return _unit_of(home) is not None


def _unit_of(home: Home) -> Unit | None:
    """A user has one unit, which may be for another HARNESS_POLICY_HOME."""
    unit = users_unit()
    return unit if unit.file.exists() and unit.has(home.variables) else None


def _process(home: Home) -> psutil.Process | None:
    """The number in the lock may be stale, or another container's."""
    with suppress(OSError, ValueError, psutil.Error):
        process, lock = psutil.Process(int(home.service_lock.read_text())), home.service_lock.resolve()
        if any(Path(each.path) == lock for each in process.open_files()):
            return process
    return None


def _await_answer(home: Home) -> None:
    late = f"the service has not come up in {PATIENCE_SECONDS} seconds; see {home.log}"
    wait_until(lambda: service_answers(home), late)
