"""`harness graph sync`."""

import time
from typing import Annotated

import typer

from cli.completion import graph_repo_names
from cli.options import Json
from cli.output import complain, print_json

app = typer.Typer()


@app.command()
def sync(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="[NAME]",
            help="Which [graph.repo.NAME]; by default, each one.",
            autocompletion=graph_repo_names,
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Read commits, pull requests and dependencies.

    It reads the repos under [graph.repo], and checks the anchors of facts.
    """
    from cli.reports.graph_sync import print_graph_sync
    from policy_service.rpc.connect import connect
    from policy_service.workflows.graph_sync.run import sync_graph

    result = sync_graph(connect(), name, sleep=_wait_aloud)
    (print_json if as_json else print_graph_sync)(result)
    if not result.ok:
        raise typer.Exit(1)


def _wait_aloud(seconds: float) -> None:
    complain("note", f"the forge is busy or limiting requests; trying again in {seconds:.0f}s")
    time.sleep(seconds)
