"""`harness rules shadow`."""

import os
import sys
from contextlib import nullcontext
from typing import Annotated, Literal

import typer

from cli.failures import reporting_failures
from cli.options import FiresPerDay, Json, Server, TokenFile, chosen_format
from cli.output import print_json

app = typer.Typer()


@app.command()
def shadow(
    max_fires_per_day: FiresPerDay = None,
    private: Annotated[
        bool, typer.Option("--private", help="Show the fleet's names also in Markdown, CI or with --server.")
    ] = False,
    report: Annotated[
        Literal["table", "json", "markdown"] | None,
        typer.Option("--format", help="markdown is the job summary."),
    ] = None,
    as_json: Json = False,
    server: Server = None,
    token_file: TokenFile = None,
) -> None:
    """Report on the rules in shadow.

    It gives their fires, their verdicts, and their rate beside their backtest's.
    """
    from backtest.reports.review import excess, render_shadow
    from cli.reports.shadow import print_shadow
    from cli.reports.workflow_commands import annotation, starting_no_command
    from policy_service.features.shadow import ShadowRequest
    from policy_service.rpc.connect import connect
    from policy_service.workflows.review.job import add_to_summary, running_forge

    in_job, report = running_forge(os.environ) is not None, chosen_format(report, as_json)
    for_others = in_job or server is not None or report == "markdown"
    request = ShadowRequest(max_fires_per_day=max_fires_per_day, public=for_others and not private)
    with starting_no_command(report == "json") if in_job else nullcontext():
        result = connect(server=server, token_file=token_file).rules.shadow(request)
        if report == "markdown":
            print(render_shadow(result), end="")
        else:
            (print_json if report == "json" else print_shadow)(result)
    if in_job:
        for rule in result.rules:
            if rule.over_limit:
                print(
                    annotation("error", {"title": "shadow"}, f"{rule.rule} {excess(rule)}"), file=sys.stderr
                )
        with reporting_failures():
            add_to_summary(os.environ, render_shadow(result))
    if not result.ok:
        raise typer.Exit(1)
