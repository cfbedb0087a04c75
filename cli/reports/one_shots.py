"""One-shots and their firings in the terminal."""

import sys

from backtest.wording import moment
from cli.output import complain, report
from cli.reports.layout import plain_table
from harness_policy.text import printable
from policy_service.features.schedules.records import Firing
from policy_service.features.schedules.scheduler import JobStatus


def print_jobs(jobs: list[JobStatus]) -> None:
    table = plain_table("Name", "Schedule", "Next (UTC)", "Last (UTC)", "Outcome")
    for job in jobs:
        table.add_row(
            f"{job.name} (built in)" if job.built_in else job.name,
            job.schedule or "off",
            "due" if job.due else moment(job.next) if job.next else "-",
            moment(job.last.started) if job.last else "never",
            printable(_outcome(job.last).partition("\n")[0]) if job.last else "-",
        )
    with report() as out:
        out.print(table)


def print_firing(firing: Firing, stdout: str, stderr: str) -> None:
    """An agent wrote the output, so it may not steer the terminal."""
    for text, stream in ((stdout, sys.stdout), (stderr, sys.stderr)):
        for line in text.splitlines():
            print(printable(line.expandtabs()), file=stream, flush=True)
    if firing.outcome == "held":
        complain("held", firing.detail)
    else:
        complain(firing.run or firing.name, _outcome(firing))


def _outcome(firing: Firing) -> str:
    return f"{firing.outcome}: {firing.detail}" if firing.detail else firing.outcome
