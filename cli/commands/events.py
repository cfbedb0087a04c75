"""`harness events` and `harness journal`."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from aggregates.schema import ACTIONS, FLAGS, KIND_OF_TYPE, RESULTS
from cli.options import Json, Server, Since, Snapshot, TokenFile, Until
from cli.output import print_json
from harness_policy.text import counted, printable

app = typer.Typer()
journal = typer.Typer(help="Export the journal, or back up the store.", no_args_is_help=True)
app.add_typer(journal, name="journal")


@app.command()
def events(
    since: Since = "all",
    until: Until = None,
    event_type: Annotated[
        str | None,
        typer.Option(
            "--type", metavar="TYPE", help="Only this type.", autocompletion=lambda: list(KIND_OF_TYPE)
        ),
    ] = None,
    run: Annotated[str | None, typer.Option(metavar="ID", help="Only this run.")] = None,
    action: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Only calls with this action.", autocompletion=lambda: ACTIONS),
    ] = None,
    result: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Only calls with this result.", autocompletion=lambda: RESULTS),
    ] = None,
    flag: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Only calls with this flag.", autocompletion=lambda: list(FLAGS)),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print native JSON Lines.")] = False,
    snapshot: Snapshot = None,
    server: Server = None,
    token_file: TokenFile = None,
) -> None:
    """List the journal's events, oldest first."""
    from cli.reports.events import event_line
    from policy_service.api.events import EventsRequest
    from policy_service.rpc.connect import connect

    request = EventsRequest(
        since=since, until=until, type=event_type, run=run, action=action, result=result, flag=flag
    )
    render = json.JSONEncoder(separators=(",", ":")).encode if as_json else event_line
    listed = 0
    for page in connect(snapshot=snapshot, server=server, token_file=token_file).events.listing(request):
        print("\n".join(map(render, page.events)))
        listed += len(page.events)
    if not listed and not as_json:
        narrowed = request != EventsRequest()
        print(
            "No event matches." if narrowed else "The journal is empty: run `harness ingest`.",
            file=sys.stderr,
        )


@journal.command()
def export(
    file: Annotated[Path, typer.Argument(metavar="FILE.parquet", help="Where to write the snapshot.")],
    as_json: Json = False,
) -> None:
    """Write the journal as a Parquet snapshot.

    Reading commands take it as --journal FILE.
    """
    from policy_service.api.events import ExportRequest
    from policy_service.rpc.connect import connect

    result = connect().events.export(ExportRequest(path=file.absolute()))
    if as_json:
        print_json(result)
    else:
        print(f"Wrote {counted(result.rows, 'row')} to {printable(str(file))}")


@journal.command()
def backup(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A new file for the copy.")],
    as_json: Json = False,
) -> None:
    """Copy the whole store, with its fires and holds.

    It is safe while the service runs.
    """
    from policy_service.api.admin import BackupRequest
    from policy_service.rpc.connect import connect

    result = connect().admin.backup(BackupRequest(path=file.absolute()))
    if as_json:
        print_json(result)
    else:
        print(f"Backed up the store, with {counted(result.rows, 'row')}, to {printable(str(file))}")
