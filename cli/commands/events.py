"""`harness events`, `journal` and `evidence`."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from aggregates.schema import ACTIONS, FLAGS, KIND_OF_TYPE, RESULTS
from cli.options import LOCAL, CommandGroup, Json, Server, Since, Snapshot, Until, WithCommands, showing
from cli.output import complain, print_json
from harness_policy.text import counted, printable

if TYPE_CHECKING:
    from backtest.evidence.packet import Check
    from backtest.evidence.verify import PacketVerification

app = CommandGroup()
journal = CommandGroup(help="Export the journal, or back up the store.", no_args_is_help=True)
app.add_typer(journal, name="journal")

evidence_app = CommandGroup(
    help="Make and check sealed evidence about a run or a rule.", no_args_is_help=True
)


@app.command()
def events(
    since: Since = "all",
    until: Until = None,
    event_type: Annotated[
        str | None,
        typer.Option(
            "--type",
            metavar="TYPE",
            help="Only this type. Starts of calls are listed only as `call`.",
            autocompletion=lambda: list(KIND_OF_TYPE),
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
    commands: WithCommands = False,
    snapshot: Snapshot = None,
    server: Server = LOCAL,
) -> None:
    """List the journal's events, oldest first."""
    from cli.reports.events import event_line
    from policy_service.api.events import EventsRequest

    request = EventsRequest(
        since=since,
        until=until,
        type=event_type,
        run=run,
        action=action,
        result=result,
        flag=flag,
        commands=showing(commands, not as_json),
    )
    render = json.JSONEncoder(separators=(",", ":")).encode if as_json else event_line
    listed = 0
    for page in server.connect(snapshot).events.listing(request):
        print("\n".join(map(render, page.events)))
        listed += len(page.events)
    if not listed and not as_json:
        narrowed = request != EventsRequest(commands=request.commands)
        print(
            "No event matches." if narrowed else "The journal is empty: run `harness ingest`.",
            file=sys.stderr,
        )


@journal.command()
def export(
    file: Annotated[Path, typer.Argument(metavar="FILE.parquet", help="Where to write the snapshot.")],
    commands: WithCommands = False,
    as_json: Json = False,
) -> None:
    """Write the journal as a Parquet snapshot.

    Reading commands take it as --journal FILE.
    """
    from policy_service.api.events import ExportRequest

    result = LOCAL.connect().events.export(ExportRequest(path=file.absolute(), commands=showing(commands)))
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

    result = LOCAL.connect().admin.backup(BackupRequest(path=file.absolute()))
    if as_json:
        print_json(result)
    else:
        print(f"Backed up the store, with {counted(result.rows, 'row')}, to {printable(str(file))}")


@evidence_app.command()
def verify(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A packet-*.json file.")],
    snapshot: Snapshot = None,
    as_json: Json = False,
) -> None:
    """Check a packet's seal and artifacts.

    It also replays the packet's backtest, if the journal has that span.
    """
    from policy_service.api.admin import VerifyRequest

    result = LOCAL.connect(snapshot).admin.verify_evidence(VerifyRequest(path=file.absolute()))
    if as_json:
        print_json(result)
    elif result.problem:
        complain("error", result.problem)
    else:
        print("\n".join(map(printable, _lines(result))))
    if not result.ok:
        raise typer.Exit(1)


@evidence_app.command()
def run(
    name: Annotated[str, typer.Argument(metavar="RUN", help="A run, or a harness for its latest run.")],
    folder: Annotated[Path, typer.Option("--dir", metavar="DIR", help="Write the packet here.")] = Path(),
    as_json: Annotated[bool, typer.Option("--json", help="Print the packet, and write no file.")] = False,
    server: Server = LOCAL,
) -> None:
    """Write the packet of a run.

    Its verify calls and fires are measurements, and its facts are claims.
    """
    from getpass import getuser

    from policy_service.api.admin import RunEvidenceRequest

    request = RunEvidenceRequest(run=name, actor=getuser())
    result = server.connect().admin.evidence_of_run(request)
    if as_json:
        print(result.text, end="")
        return
    folder.mkdir(parents=True, exist_ok=True)
    (path := folder / result.file_name).write_bytes(result.text.encode())
    print("\n".join(map(printable, [f"Wrote {path} for {result.run}.", *map(_check_line, result.checks)])))


def _check_line(check: "Check") -> str:
    return f"  {check.name:<10}{check.status:<12}{check.reason}"


def _lines(result: "PacketVerification") -> list[str]:
    return [
        f"The packet of {result.rule or result.run} is intact. Checked: {', '.join(result.passed)}.",
        *map(_check_line, result.checks),
        f"{result.replay.status.replace('_', ' ').capitalize()}: {result.replay.reason}.",
    ]
