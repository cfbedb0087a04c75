"""The work of each scheduled job. A built-in one is a function here and a line in `job_schedules`."""

import json
from collections.abc import Callable
from functools import partial
from threading import Event

from harness_policy.launcher import python_command
from harness_policy.text import counted
from policy_service.config.remotes import PolicyRepoConfig
from policy_service.config.settings import Config
from policy_service.features.schedules.firing import Assignment, FiringResult, JobLock, Order, order_of
from policy_service.features.schedules.scheduler import (
    MINE_JOB,
    SYNC_JOB,
    ScheduledJob,
    job_schedules,
    policy_sync_job,
)
from policy_service.rpc.connect import connect
from policy_service.workflows.sync import SyncOrder


def scheduled_jobs(config: Config, take_up: Callable[[str], None] = lambda name: None) -> list[ScheduledJob]:
    """`take_up` is called with the name of each policy repo that has been synced."""
    built_in: dict[str, Callable[[JobLock], FiringResult]] = {MINE_JOB: _mine, SYNC_JOB: _sync_graph}
    for name, repo in config.policy_repo.items():
        built_in[policy_sync_job(name)] = partial(_sync_rules, name, repo, take_up)
    return [
        ScheduledJob(name, schedule, built_in.get(name) or partial(run_one_shot, order_of(config, name)))
        for name, schedule in job_schedules(config).items()
    ]


def _mine(job_lock: JobLock) -> FiringResult:
    from policy_service.api.proposals import MineRequest

    # Through the socket, so that it waits its turn among the backtests and gives way to live events.
    mined = connect(home=job_lock.record.home).proposals.mine(MineRequest())
    return FiringResult("success", f"stored {counted(sum(rule.stored for rule in mined.rules), 'proposal')}")


def _sync_graph(job_lock: JobLock) -> FiringResult:
    home = job_lock.record.home
    folders = json.dumps([str(home.config_folder), str(home.state_folder)])
    return _sync_in_child(job_lock, "policy_service.workflows.graph_sync", folders)


def _sync_rules(
    name: str, repo: PolicyRepoConfig, take_up: Callable[[str], None], job_lock: JobLock
) -> FiringResult:
    order = SyncOrder(home=job_lock.record.home, name=name, repo=repo).model_dump_json(exclude_unset=True)
    result = _sync_in_child(job_lock, "policy_service.workflows.scheduled_sync", order)
    take_up(name)
    return result


def _sync_in_child(job_lock: JobLock, module: str, given: str) -> FiringResult:
    """So that the service never holds a forge token."""
    code = job_lock.run_child(python_command(module), given.encode())
    said = job_lock.record.output()[0].strip() or f"it ended with code {code}; see {job_lock.record.stderr}"
    return FiringResult("failed" if code else "success", said)


def run_one_shot(order: Order, job_lock: JobLock, cancel: Event | None = None) -> None:
    """The work for `JobLock.fire`. The agent's answer is then in `job_lock.record.output()`."""
    assignment = Assignment(
        order=order, home=job_lock.record.home, trigger=job_lock.trigger, lock=job_lock.file.fileno()
    )
    command = python_command("policy_service.workflows.supervisor")
    job_lock.run_child(command, assignment.model_dump_json().encode(), cancel)
