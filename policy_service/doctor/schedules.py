"""Whether the one-shots and the other scheduled jobs fire, and succeed."""

from collections.abc import Iterator

from aggregates.text import counted
from backtest.reports import wording
from policy_service.config import Config
from policy_service.doctor.finding import Finding, warning
from policy_service.home import Home
from policy_service.schedules.records import FAILURES
from policy_service.schedules.status import job_statuses


def check_schedules(home: Home, config: Config, now: int, *, is_served: bool) -> Iterator[Finding]:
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
