"""`harness graph who`, `neighbors` and `rebuild`."""

from typing import Annotated

import typer

from cli.options import Json, Server, TokenFile
from cli.output import print_json

app = typer.Typer()


@app.command()
def who(
    path: Annotated[
        str | None, typer.Argument(metavar="[PATH]", help="Only runs on this file, or under this folder.")
    ] = None,
    repo: Annotated[
        str | None, typer.Option("--repo", metavar="REPO", help="Only this repo; PATH starts at its root.")
    ] = None,
    as_json: Json = False,
    server: Server = None,
    token_file: TokenFile = None,
) -> None:
    """Show the open runs, their files and their collisions."""
    from cli.reports.graph import print_presence
    from policy_service.api.graph import WhoRequest
    from policy_service.rpc.connect import connect
    from policy_service.workflows.repo_path import locate_path

    if path and not repo:
        repo, path = locate_path(path)
    request = WhoRequest(path=path or "", repos=[repo] if repo else [])
    result = connect(server=server, token_file=token_file).graph.who(request)
    if as_json:
        print_json(result)
    else:
        print_presence(result, request)


@app.command()
def neighbors(
    node: Annotated[
        str, typer.Argument(metavar="NODE", help="Such as harness:NAME, run:RUN or file:REPO:PATH.")
    ],
    edge: Annotated[str | None, typer.Option(metavar="KIND", help="Only edges of this kind.")] = None,
    limit: Annotated[int, typer.Option(metavar="N", min=1, max=1000, help="This many of each kind.")] = 10,
    offset: Annotated[
        int, typer.Option(metavar="N", min=0, max=10**9, help="Skip the newest N of each.")
    ] = 0,
    as_json: Json = False,
    server: Server = None,
    token_file: TokenFile = None,
) -> None:
    """List a node's edges, and the notes that rules left on it.

    Edges are listed by kind, newest first.
    """
    from cli.reports.graph import print_neighborhood
    from policy_service.api.graph import NeighborsRequest
    from policy_service.rpc.connect import connect

    request = NeighborsRequest(node=node, edge=edge, offset=offset, limit=limit)
    result = connect(server=server, token_file=token_file).graph.neighbors(request)
    if as_json:
        print_json(result)
    else:
        print_neighborhood(result, edge)


@app.command()
def rebuild(
    check: Annotated[
        bool, typer.Option("--check", help="Change nothing; exit 1 if the stored graph differs.")
    ] = False,
    as_json: Json = False,
    server: Server = None,
    token_file: TokenFile = None,
) -> None:
    """Work the graph out again from its sources.

    It repairs what differs, and prints the graph's digest.
    """
    from cli.reports.graph import print_rebuild
    from policy_service.rpc.connect import connect

    graph = connect(server=server, token_file=token_file).graph
    result = graph.check() if check else graph.rebuild()
    if as_json:
        print_json(result)
    else:
        print_rebuild(result, check)
    if not result.ok:
        raise typer.Exit(1)
