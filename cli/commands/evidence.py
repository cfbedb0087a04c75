"""`harness evidence`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from aggregates.text import printable
from cli.options import Json, Snapshot
from cli.output import complain, print_json

if TYPE_CHECKING:
    from backtest.evidence.verify import Verification

app = typer.Typer(help="Check the evidence that comes with a proposed rule.", no_args_is_help=True)


@app.command()
def verify(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A packet: evidence/RULE/packet-*.json.")],
    snapshot: Snapshot = None,
    as_json: Json = False,
) -> None:
    """Check a packet's seal and artifacts, and replay its backtest if the journal has that span."""
    from policy_service.api.connect import connect
    from policy_service.api.evidence import VerifyRequest

    result = connect(snapshot=snapshot).evidence.verify(VerifyRequest(path=file.absolute()))
    if as_json:
        print_json(result)
    elif result.problem:
        complain("error", result.problem)
    else:
        print("\n".join(map(printable, _lines(result))))
    if not result.ok:
        raise typer.Exit(1)


def _lines(result: "Verification") -> list[str]:
    return [
        f"The packet of {result.rule} is intact. Checked: {', '.join(result.passed)}.",
        *(f"  {check.name:<10}{check.status:<12}{check.reason}" for check in result.checks),
        f"{result.replay.status.replace('_', ' ').capitalize()}: {result.replay.reason}.",
    ]
