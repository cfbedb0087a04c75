"""`harness console`."""

import os
import sys
from functools import partial
from typing import Annotated, Literal

import typer

from cli.options import Server, TokenFile
from harness_policy.errors import UsageError

app = typer.Typer()


@app.command("console")
def open_console(
    screen: Annotated[
        Literal["feed", "board", "rules", "graph", "facts", "ask"], typer.Option(help="The one to open on.")
    ] = "feed",
    server: Server = None,
    token_file: TokenFile = None,
) -> None:
    """See what waits on you, and act with a key.

    It shows holds, shadow fires, proposals and facts.
    """
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise UsageError(
            "the console needs a terminal; in a script, use `harness rules holds`, `harness rules fires` "
            "or `harness facts pending` with --json"
        )
    from cli.console.app import Console
    from policy_service.rpc.connect import connect

    reach = partial(connect, server=server, token_file=token_file)
    first = reach()
    console = Console((lambda: first) if server else reach, screen=screen)
    console.run()
    if console.link.busy:
        # Shutting the interpreter down under a thread that is inside DuckDB aborts it.
        os._exit(console.return_code or 0)
    raise typer.Exit(console.return_code or 0)
