"""`harness rules fires`, `verdict`, `allow`, `holds`, `clear`, `verify` and `shadow`."""

import os
import sys
from contextlib import nullcontext
from typing import Annotated, Literal

import typer

from cli.completion import rule_names
from cli.failures import reporting_failures
from cli.options import (
    LOCAL,
    CommandGroup,
    FiresPerDay,
    Json,
    Server,
    WithCommands,
    chosen_format,
    note_hub,
    showing,
)
from cli.output import print_json, print_result
from harness_policy.text import printable

app = CommandGroup()

_LATEST_FIRES = 20


@app.command()
def fires(
    rule: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this rule's.", autocompletion=rule_names)
    ] = None,
    mode: Annotated[Literal["shadow", "active"] | None, typer.Option(help="Only those in this mode.")] = None,
    since: Annotated[
        str, typer.Option(metavar="30d|TIME|all", help="Start this long before --until, or at this time.")
    ] = "all",
    until: Annotated[
        str | None, typer.Option(metavar="TIME|now", help="End at this time (UTC by default), not now.")
    ] = None,
    limit: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=10**9, help="Only the latest N; by default 20, or all in JSON."),
    ] = None,
    commands: WithCommands = False,
    as_json: Json = False,
    server: Server = LOCAL,
) -> None:
    """List the fires that the service logged, oldest first."""
    from cli.reports.live import print_fires
    from policy_service.features.fires import MOST_DETAILED, FiresRequest

    request = FiresRequest(
        details=MOST_DETAILED,
        rule=rule,
        mode=mode,
        since=since,
        until=until,
        limit=limit or (None if as_json else _LATEST_FIRES),
        commands=showing(commands, not as_json),
    )
    api = server.connect()
    result = api.live.fires(request)
    if as_json:
        print_json(result.fires)
    elif result.fires:
        print_fires(result)
    elif rule or mode or until or since != "all":
        print("No logged fire matches.")
    else:
        print("No fire is logged. The service logs live fires; for history, run `harness rules backtest`.")
    note_hub(api, server)


@app.command()
def verdict(
    fire_id: Annotated[str, typer.Argument(metavar="FIRE_ID", help="An id from `harness rules fires`.")],
    judged: Annotated[Literal["useful", "noise"], typer.Argument(metavar="VERDICT", help="useful or noise.")],
    as_json: Json = False,
    server: Server = LOCAL,
) -> None:
    """Judge a logged fire as useful or noise.

    `harness rules shadow` counts the verdicts.
    """
    from policy_service.api.live import VerdictRequest

    request = VerdictRequest(fire_id=fire_id, verdict=judged)
    result = server.connect().live.verdict(request)
    if as_json:
        print_json(result)
    else:
        print(f"Judged {judged}: {printable(result.id)}")


@app.command()
def allow(
    fire_id: Annotated[str, typer.Argument(metavar="FIRE_ID", help="The fire that refused the call.")],
    as_json: Json = False,
    server: Server = LOCAL,
) -> None:
    """Let a refused call through once.

    The agent must make the same call again, in the same session and within an hour.
    """
    from cli.reports.live import print_allowance
    from policy_service.features.allow import AllowRequest

    print_result(server.connect().live.allow(AllowRequest(fire_id=fire_id)), as_json, print_allowance)


@app.command()
def holds(as_json: Json = False, server: Server = LOCAL) -> None:
    """List the standing holds, and when each will end."""
    from cli.reports.live import print_holds

    result = server.connect().live.holds()
    if as_json:
        print_json(result.holds)
    elif result.holds:
        print_holds(result.holds)
    else:
        print("Nothing is held.")


@app.command()
def clear(
    name: Annotated[str, typer.Argument(metavar="HARNESS", help="A held harness, or a held session's id.")],
    rule: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this rule's hold.", autocompletion=rule_names)
    ] = None,
    as_json: Json = False,
    server: Server = LOCAL,
) -> None:
    """End the holds on a harness or a session."""
    from cli.reports.live import print_cleared
    from policy_service.api.live import ClearRequest

    result = server.connect().live.clear(ClearRequest(name=name, rule=rule))
    print_result(result, as_json, print_cleared)


@app.command()
def verify(as_json: Json = False, server: Server = LOCAL) -> None:
    """Check that a replay gives exactly the logged fires.

    It replays all that the service evaluated, and exits 1 on any difference.
    """
    from cli.reports.live import print_verification

    result = server.connect().live.verify()
    print_result(result, as_json, print_verification)
    if not result.ok:
        raise typer.Exit(1)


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
    commands: WithCommands = False,
    as_json: Json = False,
    server: Server = LOCAL,
) -> None:
    """Report on the rules in shadow.

    It gives their fires, their verdicts, and their rate beside their backtest's.
    """
    from backtest.reports.review import excess, render_shadow
    from cli.reports.review import annotation, print_shadow, starting_no_command
    from policy_service.api.authoring import ShadowRequest
    from policy_service.workflows.review.job import add_to_summary, running_forge

    in_job, report = running_forge(os.environ) is not None, chosen_format(report, as_json)
    for_others = in_job or server.url is not None or report == "markdown"
    request = ShadowRequest(max_fires_per_day=max_fires_per_day, public=for_others and not private)
    if not in_job:  # Its output is a log.
        request.commands = showing(commands, report in (None, "table"))
    with starting_no_command(report == "json") if in_job else nullcontext():
        result = server.connect().authoring.shadow(request)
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
