"""`harness evidence`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cli.options import Json, Server, Snapshot, TokenFile
from cli.output import complain, print_json
from harness_policy.text import printable

if TYPE_CHECKING:
    from backtest.evidence.packet import Check
    from backtest.evidence.verify import Verification

app = typer.Typer(help="Make and check sealed evidence about a run or a rule.", no_args_is_help=True)


@app.command()
def verify(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A packet-*.json file.")],
    snapshot: Snapshot = None,
    as_json: Json = False,
) -> None:
    """Check a packet's seal and artifacts.

    It also replays the packet's backtest, if the journal has that span.
    """
    from policy_service.api.admin import VerifyRequest
    from policy_service.rpc.connect import connect

    result = connect(snapshot=snapshot).admin.verify_evidence(VerifyRequest(path=file.absolute()))
    if as_json:
        print_json(result)
    elif result.problem:
        complain("error", result.problem)
    else:
        print("\n".join(map(printable, _lines(result))))
    if not result.ok:
        raise typer.Exit(1)


@app.command()
def run(
    name: Annotated[str, typer.Argument(metavar="RUN", help="A run, or a harness for its latest run.")],
    folder: Annotated[
        Path,
        typer.Option("--dir", metavar="DIR", help="Write the packet here."),
    ] = Path(),
    as_json: Annotated[bool, typer.Option("--json", help="Print the packet, and write no file.")] = False,
    server: Server = None,
    token_file: TokenFile = None,
) -> None:
    """Write the packet of a run.

    Its verify calls and fires are measurements, and its facts are claims.
    """
    from getpass import getuser

    from policy_service.api.admin import RunEvidenceRequest
    from policy_service.rpc.connect import connect

    request = RunEvidenceRequest(run=name, actor=getuser())
    result = connect(server=server, token_file=token_file).admin.evidence_of_run(request)
    if as_json:
        print(result.text, end="")
        return
    folder.mkdir(parents=True, exist_ok=True)
    (path := folder / result.file_name).write_bytes(result.text.encode())
    print("\n".join(map(printable, [f"Wrote {path} for {result.run}.", *map(_check_line, result.checks)])))


def _check_line(check: "Check") -> str:
    return f"  {check.name:<10}{check.status:<12}{check.reason}"


def _lines(result: "Verification") -> list[str]:
    return [
        f"The packet of {result.rule or result.run} is intact. Checked: {', '.join(result.passed)}.",
        *map(_check_line, result.checks),
        f"{result.replay.status.replace('_', ' ').capitalize()}: {result.replay.reason}.",
    ]
