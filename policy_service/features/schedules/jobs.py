"""The jobs that are scheduled. A built-in one is a function here and a line in `scheduled_jobs`."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from harness_policy.launcher import python_command
from harness_policy.text import counted
from policy_service.config.settings import Config
from policy_service.features.schedules.firing import Result, Turn
from policy_service.features.schedules.one_shot import order_of, run_one_shot
from policy_service.rpc.connect import connect


@dataclass(frozen=True)
class ScheduledJob:
    name: str
    """A built-in job is named after its command. The space in that keeps it apart from every one-shot."""
    schedule: str | None
    work: Callable[[Turn], Result | None]
    """Runs in a thread of the service. For a child process, call `turn.run_child`."""


def scheduled_jobs(config: Config) -> list[ScheduledJob]:
    return [
        *(
            ScheduledJob(name, one_shot.schedule, partial(run_one_shot, order_of(config, name)))
            for name, one_shot in config.one_shot.items()
        ),
        ScheduledJob("rules mine", config.memory.mine_schedule, _mine),
        *([ScheduledJob("graph sync", config.graph.sync_schedule, _sync_graph)] if config.graph.repo else []),
    ]


def _mine(turn: Turn) -> Result:
    from policy_service.api.proposals import MineRequest

    # Through the socket, so that it waits its turn among the backtests and gives way to live events.
    mined = connect(home=turn.record.home).proposals.mine(MineRequest())
    return Result("success", f"stored {counted(sum(rule.stored for rule in mined.rules), 'proposal')}")


def _sync_graph(turn: Turn) -> Result:
    """In a child process, so that the service never holds a forge token."""
    home = turn.record.home
    folders = json.dumps([str(home.config_folder), str(home.state_folder)])
    code = turn.run_child(python_command("policy_service.workflows.graph_sync"), folders.encode())
    said = turn.record.output()[0].strip() or f"it ended with code {code}; see {turn.record.stderr}"
    return Result("failed" if code else "success", said)
