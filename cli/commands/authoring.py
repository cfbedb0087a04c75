"""`harness rules new` and `harness rules test`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from cli.options import Json
from cli.output import print_json

app = typer.Typer()


@app.command()
def test(
    paths: Annotated[list[str] | None, typer.Argument(metavar="[NAME|FILE|FOLDER]...")] = None,
    as_json: Json = False,
) -> None:
    """Run rules' tests: timelines of events, each marked as firing or not."""
    from backtest.testing.files import read_with_tests
    from cli.reports.testing import print_report
    from policy_service.api.authoring import RunTestsRequest
    from policy_service.api.connect import connect

    request = RunTestsRequest()
    for argument in paths or (["rules"] if Path("rules").is_dir() else []):
        if os.sep in argument or argument.endswith(".toml") or os.path.lexists(argument):
            request.files += read_with_tests(Path(argument))
        else:
            request.names.append(argument)
    result = connect().authoring.test(request)
    (print_json if as_json else print_report)(result)
    if not result.ok:
        raise typer.Exit(1)
