"""`harness mcp`."""

import os
from typing import Annotated

import typer

from cli.options import Json
from cli.output import print_json
from harness_policy.errors import UsageError
from harness_policy.text import printable

app = typer.Typer()


@app.command()
def mcp(
    whoami: Annotated[
        bool,
        typer.Option("--whoami", help="Serve nothing; print who the caller is taken for, and its tools."),
    ] = False,
    as_json: Json = False,
) -> None:
    """Serve tools to an agent over MCP, on standard input and output."""
    from policy_service.processes.run_files import TOKEN_VARIABLE

    token = os.environ.get(TOKEN_VARIABLE, "")
    if whoami:
        _print_caller(token, as_json)
    elif as_json:
        raise UsageError("--json goes with --whoami")
    else:
        from policy_service.workflows.mcp_server import serve_stdio

        serve_stdio(token)


def _print_caller(token: str, as_json: bool) -> None:
    from policy_service.api.agents import Credentials
    from policy_service.rpc.connect import connect

    tools, credentials = connect().agents, Credentials(token=token)
    agent = tools.who_am_i(credentials)
    if as_json:
        print_json(agent)
        return
    for key, value in [*agent, ("tools", [each.name for each in tools.list_tools(credentials).tools])]:
        shown = ", ".join(value) if isinstance(value, list) else value
        print(f"{key.replace('_', ' '):<9} {printable(shown) or '-'}")
