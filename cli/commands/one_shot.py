"""`harness one-shot`."""

from functools import partial
from typing import Annotated

import typer

from cli.completion import one_shot_names
from cli.options import Json
from cli.output import complain, print_json

app = typer.Typer(help="List and fire scheduled agents, such as rule miners.", no_args_is_help=True)

_EXIT_CODES = {"success": 0, "held": 75, "interrupted": 130}


@app.command("list")
def listing(as_json: Json = False) -> None:
    """List the scheduled jobs, with their next and last firing."""
    from cli.reports.one_shots import print_jobs
    from policy_service.rpc.connect import connect

    result = connect().one_shots.listing()
    if as_json:
        print_json(result.jobs)
    else:
        print_jobs(result.jobs)
    if not result.service_running:
        complain("note", "schedules fire only while `harness serve` runs")


@app.command()
def run(
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="As in [one_shot.NAME].", autocompletion=one_shot_names)
    ],
    as_json: Json = False,
) -> None:
    """Fire a one-shot now, and print what it wrote.

    While it is held, it exits 75.
    """
    from cli.reports.one_shots import print_firing
    from policy_service.api.one_shots import OneShotName
    from policy_service.features.schedules.one_shot import lock_by_hand
    from policy_service.rpc.connect import connect
    from policy_service.workflows.jobs import run_one_shot

    api = connect()
    order = api.one_shots.order(OneShotName(name=name))
    with lock_by_hand(api.workspace.home, name) as job_lock:
        if not as_json:
            complain("note", f"firing {name} with {order.model}; its output follows when it ends")
        firing = job_lock.fire(partial(run_one_shot, order))
        output = job_lock.record.output()
    if as_json:
        print_json(firing)
    else:
        print_firing(firing, *output)
    raise typer.Exit(_EXIT_CODES.get(firing.outcome, 1))
