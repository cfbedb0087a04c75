"""`harness demo`."""

from typing import TYPE_CHECKING

import typer

from aggregates.text import counted
from cli.options import Json
from cli.output import console, print_json

if TYPE_CHECKING:
    from policy_service.demo import Demo

app = typer.Typer()

_NEXT_STEPS = """
Now try it on your own history. Neither command changes your agents or their transcripts:

  harness ingest            # read your Claude Code and Codex transcripts
  harness rules backtest    # see what each rule would have caught"""


@app.command()
def demo(as_json: Json = False) -> None:
    """Backtest the starter rules on a synthetic fleet. Reads and keeps nothing of yours."""
    from cli.reports.backtest import print_backtest
    from policy_service.demo import run_demo

    result = run_demo()
    if as_json:
        print_json(result)
        return
    _print_introduction(result)
    print_backtest(result.backtest)
    print(_NEXT_STEPS)


def _print_introduction(result: "Demo") -> None:
    from rich.table import Table

    table = Table("Incident", "When (UTC)", "What happens", "Should trip", box=None, pad_edge=False)
    for column in (0, 3):
        table.columns[column].no_wrap = True
    for incident in result.incidents:
        table.add_row(
            incident.name, f"{incident.since:%m-%d %H:%M}", incident.story, "\n".join(incident.rules)
        )
    out = console()
    out.print(
        f"A synthetic fleet: {counted(result.events, 'event')} from {result.harnesses} harnesses over "
        f"{result.days} days, in a scratch store, with the graph events derived from them. "
        "Among its routine work, these incidents were planted:\n"
    )
    out.print(table)
    out.print(
        f"\nThe demo's policy.toml enforces {' and '.join(result.enforced)}. "
        "Any other rule can notify at most.\n"
    )
