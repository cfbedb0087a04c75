"""`harness rules mine`."""

from typing import Annotated

import typer

from cli.options import Json, Since, Snapshot, Until
from cli.output import complain, print_json

app = typer.Typer()


@app.command()
def mine(
    since: Since = "all",
    until: Until = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the rules, and store none.")] = False,
    as_json: Json = False,
    snapshot: Snapshot = None,
) -> None:
    """Find rules in your history, with no model.

    It looks for early signs of bad endings, and stores them as proposals.
    """
    from cli.reports.mine import notes, print_mined
    from policy_service.api.proposals import MineRequest
    from policy_service.rpc.connect import connect

    mining, request = connect(snapshot=snapshot).proposals, MineRequest(since=since, until=until)
    result = mining.find_signs(request) if dry_run or snapshot else mining.mine(request)
    if as_json:
        print_json(result.rules)
        for note in notes(result):
            complain("note", note)
    else:
        print_mined(result)
