"""`harness why`."""

from typing import Annotated

import typer

from cli.options import Json, Server, TokenFile
from cli.output import print_json
from harness_policy.errors import UsageError

app = typer.Typer()


@app.command()
def why(
    name: Annotated[
        str | None, typer.Argument(metavar="[RUN|HARNESS]", help="A run, or a harness for its latest run.")
    ] = None,
    branch: Annotated[
        str | None, typer.Option(metavar="REPO@BRANCH", help="Show what changed since its last green run.")
    ] = None,
    as_json: Json = False,
    server: Server = None,
    token_file: TokenFile = None,
) -> None:
    """Tell what a run did, what fired, and how it ended."""
    if (name is None) == (branch is None):
        raise UsageError("give a run or a harness, or else --branch REPO@BRANCH")
    from cli.reports.why import branch_lines, story_lines
    from policy_service.api.why import WhyBranchRequest, WhyRequest
    from policy_service.rpc.connect import connect

    api = connect(server=server, token_file=token_file).why
    if branch is not None:
        changes = api.branch(WhyBranchRequest(branch=branch))
        print_json(changes) if as_json else print("\n".join(branch_lines(changes)))
    elif name is not None:
        story = api.run(WhyRequest(name=name))
        print_json(story) if as_json else print("\n".join(story_lines(story)))
