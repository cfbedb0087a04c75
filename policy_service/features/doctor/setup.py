"""Whether the files, programs and URLs that policy.toml names can be used."""

import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from backtest import wording
from fleet_memory.agents.table import AGENTS
from fleet_memory.ingest.discover import standard_folders
from harness_policy.errors import RefusedError
from harness_policy.text import counted, shell_word
from policy_service.config.home import Home
from policy_service.config.settings import Config, Management
from policy_service.features.doctor.finding import DoctorFinding, failure, warning
from policy_service.features.schedules.records import FAILURES
from policy_service.features.schedules.scheduler import job_statuses
from policy_service.runtime.notify import check_urls

_OTHERS = stat.S_IRWXG | stat.S_IRWXO


def check_setup(config: Config, config_file: Path) -> Iterator[DoctorFinding]:
    yield from _check_management(config.management, config_file)
    yield from _check_secrets(config, config_file)
    yield from _check_destinations(config)
    for name, one_shot in config.one_shot.items():
        if not shutil.which(program := one_shot.command[0]):
            problem = f"one_shot.{name}.command: {program} is not a program that can be run"
            remedy = "install it, put it on the service's PATH, or give its full path"
            yield warning("program", problem, remedy)
    # An agent makes these with its first session.
    awaited = [path for agent in AGENTS.values() if agent.folder().is_dir() for path in agent.sources()]
    for path in config.sources.follow:
        if not os.access(path, os.F_OK) and path not in awaited:
            remedy = "correct or remove the entry, unless the agent has yet to create it"
            if "*" in str(path):
                remedy = "name a file or a folder, not a pattern; a folder is followed with all that is in it"
            yield warning("source", f"sources.follow has {path}, which does not exist", remedy)


def check_unfollowed(config: Config, config_file: Path) -> Iterator[DoctorFinding]:
    """Only a service needs `follow`: a bare `harness ingest` finds these folders by itself."""
    found = [str(folder) for folder in standard_folders() if os.access(folder, os.R_OK)]
    if found and not config.sources.follow:
        problem = f"nothing is followed, so no rule sees the transcripts in {', '.join(found)}"
        step = "list them in follow under [sources]" if config_file.exists() else "run `harness init`"
        yield warning("source", problem, f"{step}, then run `harness reload`")


def _check_management(management: Management | None, config_file: Path) -> Iterator[DoctorFinding]:
    if management is None:
        return
    if management.distrust:
        problem = f"{management.path} does not count, since {management.distrust}"
        yield failure("managed", problem, "give it and its folder to root, with the modes 644 and 755")
    for setting in management.overruled:
        problem = f"{setting} has no effect, since {management.path} overrules it"
        yield warning("managed", problem, f"remove it from {config_file}, or ask who manages this machine")


def _check_secrets(config: Config, config_file: Path) -> Iterator[DoctorFinding]:
    secrets = {
        "server.tls_key": config.server.tls_key,
        "hub.token_file": config.hub.token_file if config.hub else None,
    }
    secrets |= {f"server.tokens.{name}.file": token.file for name, token in config.server.tokens.items()}
    for table, repos in (("policy_repo", config.policy_repo), ("graph.repo", config.graph.repo)):
        for name, repo in repos.items():
            secrets[f"{table}.{name}.credential_file"] = repo.credential_file
            secrets[f"{table}.{name}.ssh_key"] = repo.ssh_key
    if config.notify.urls:
        secrets["notify.urls"] = config_file
    for key, path in secrets.items():
        if path is None:
            continue
        if not (os.access(path, os.R_OK) and path.is_file()):
            yield warning("secret_file", f"{key}: {path} cannot be read", "create it, or correct the path")
        elif path.stat().st_mode & _OTHERS:
            remedy = f"run `chmod 600 {shell_word(str(path))}`"
            yield warning("secret_file", f"{key}: {path} holds a secret and is open to other users", remedy)


def _check_destinations(config: Config) -> Iterator[DoctorFinding]:
    commands = {
        "notify.command": config.notify.command,
        "supervisor.stop_command": config.supervisor.stop_command,
        "supervisor.start_command": config.supervisor.start_command,
    }
    for key, command in commands.items():
        if command and not (os.access(command[0], os.X_OK) and Path(command[0]).is_file()):
            problem = f"{key}: {command[0]} is not a program that can be run"
            remedy = "correct the path, or make the file executable"
            if " " in command[0] and not os.access(command[0], os.F_OK):
                remedy = "correct the path, and give each argument as an item of its own; no shell reads it"
            yield warning("program", problem, remedy)
    if config.supervisor.stop_command and not config.supervisor.start_command:
        problem = "a harness that stop_command stops will stay off after its hold"
        yield warning("program", problem, "set supervisor.start_command")
    try:
        check_urls(config)
    except RefusedError as error:
        yield failure("notify", str(error), "correct or remove it; the service refuses this configuration")


def check_schedules(home: Home, config: Config, now: int, *, is_served: bool) -> Iterator[DoctorFinding]:
    if not is_served and any(one_shot.schedule for one_shot in config.one_shot.values()):
        yield warning("schedule", "one-shots have schedules, but no service runs", "start `harness serve`")
    for job in job_statuses(home, config, now):
        if (last := job.last) and last.failures:
            problem = f"{job.name} has had {counted(last.failures, 'failed firing')} and no success since"
            if last.outcome in FAILURES:
                problem += (
                    f"; the latest, at {wording.moment(last.started)} UTC: {last.outcome}, {last.detail}"
                )
            remedy = f"read stdout and stderr in {job.folder}, then try `harness one-shot run {job.name}`"
            if not job.built_in:
                yield warning("schedule", problem, remedy)
            elif job.schedule:
                yield warning("schedule", problem, f"run `harness {job.name}` to see the cause")
