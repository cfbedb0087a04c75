"""`harness rules fires`, `verdict`, `holds`, `clear` and `verify`."""

from typing import Annotated, Literal

import typer

from cli.completion import rule_names
from cli.options import Json, Server, TokenFile
from cli.output import print_json
from harness_policy.text import printable

app = typer.Typer()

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
    as_json: Json = False,
    server: Server = None,
    token_file: TokenFile = None,
) -> None:
    """List the fires that the service logged, oldest first."""
    from cli.reports.live import print_fires
    from policy_service.features.fires import FiresRequest
    from policy_service.rpc.connect import connect

    request = FiresRequest(
        rule=rule, mode=mode, since=since, until=until, limit=limit or (None if as_json else _LATEST_FIRES)
    )
    result = connect(server=server, token_file=token_file).live.fires(request)
    if as_json:
        print_json(result.fires)
    elif result.fires:
        print_fires(result)
    elif rule or mode or until or since != "all":
        print("No logged fire matches.")
    else:
        print(
            "No fire is logged. `harness serve` logs live fires; for history, run `harness rules backtest`."
        )


@app.command()
def verdict(
    fire_id: Annotated[str, typer.Argument(metavar="FIRE_ID", help="An id from `harness rules fires`.")],
    judged: Annotated[Literal["useful", "noise"], typer.Argument(metavar="VERDICT", help="useful or noise.")],
    as_json: Json = False,
    server: Server = None,
    token_file: TokenFile = None,
) -> None:
    """Judge a logged fire as useful or noise.

    `harness rules shadow` counts the verdicts.
    """
    from policy_service.api.live import VerdictRequest
    from policy_service.rpc.connect import connect

    request = VerdictRequest(fire_id=fire_id, verdict=judged)
    result = connect(server=server, token_file=token_file).live.verdict(request)
    if as_json:
        print_json(result)
    else:
        print(f"Judged {judged}: {printable(result.id)}")


@app.command()
def holds(as_json: Json = False, server: Server = None, token_file: TokenFile = None) -> None:
    """List the standing holds, and when each will end."""
    from cli.reports.live import print_holds
    from policy_service.rpc.connect import connect

    result = connect(server=server, token_file=token_file).live.holds()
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
    server: Server = None,
    token_file: TokenFile = None,
) -> None:
    """End the holds on a harness or a session."""
    from cli.reports.live import print_cleared
    from policy_service.api.live import ClearRequest
    from policy_service.rpc.connect import connect

    result = connect(server=server, token_file=token_file).live.clear(ClearRequest(name=name, rule=rule))
    (print_json if as_json else print_cleared)(result)


@app.command()
def verify(as_json: Json = False, server: Server = None, token_file: TokenFile = None) -> None:
    """Check that a replay gives exactly the logged fires.

    It replays all that the service evaluated, and exits 1 on any difference.
    """
    from cli.reports.live import print_verification
    from policy_service.rpc.connect import connect

    result = connect(server=server, token_file=token_file).live.verify()
    (print_json if as_json else print_verification)(result)
    if not result.ok:
        raise typer.Exit(1)
