"""`harness graph`."""

from typing import Annotated

import typer

from cli.completion import graph_repo_names
from cli.options import LOCAL, CommandGroup, Json, Server
from cli.output import print_result, wait_aloud

app = CommandGroup()


@app.command()
def who(
    path: Annotated[
        str | None, typer.Argument(metavar="[PATH]", help="Only runs on this file, or under this folder.")
    ] = None,
    repo: Annotated[
        str | None, typer.Option("--repo", metavar="REPO", help="Only this repo; PATH starts at its root.")
    ] = None,
    as_json: Json = False,
    server: Server = LOCAL,
) -> None:
    """Show the open runs, their files and their collisions."""
    from cli.reports.graph import print_presence
    from policy_service.api.graph import WhoRequest
    from policy_service.workflows.repo_path import locate_path

    if path and not repo:
        repo, path = locate_path(path)
    request = WhoRequest(path=path or "", repos=[repo] if repo else [])
    result = server.connect().graph.who(request)
    print_result(result, as_json, print_presence, request)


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
    server: Server = LOCAL,
) -> None:
    """List a node's edges, and the notes that rules left on it.

    Edges are listed by kind, newest first.
    """
    from cli.reports.graph import print_neighborhood
    from policy_service.api.graph import NeighborsRequest

    request = NeighborsRequest(node=node, edge=edge, offset=offset, limit=limit)
    result = server.connect().graph.neighbors(request)
    print_result(result, as_json, print_neighborhood, edge)


@app.command()
def rebuild(
    check: Annotated[
        bool, typer.Option("--check", help="Change nothing; exit 1 if the stored graph differs.")
    ] = False,
    as_json: Json = False,
    server: Server = LOCAL,
) -> None:
    """Work the graph out again from its sources.

    It repairs what differs, and prints the graph's digest.
    """
    from cli.reports.graph import print_rebuild

    graph = server.connect().graph
    result = graph.check() if check else graph.rebuild()
    print_result(result, as_json, print_rebuild, check)
    if not result.ok:
        raise typer.Exit(1)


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
    from cli.reports.graph import print_graph_sync
    from policy_service.workflows.graph_sync.run import sync_graph

    result = sync_graph(LOCAL.connect(), name, sleep=wait_aloud)
    print_result(result, as_json, print_graph_sync)
    if not result.ok:
        raise typer.Exit(1)
