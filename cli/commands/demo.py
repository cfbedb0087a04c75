"""`harness demo`."""

import os
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cli.failures import interrupting_signals
from cli.options import CommandGroup, Json
from cli.output import complain, console, print_json
from fleet_memory.agents.table import agent_titles
from harness_policy.errors import RefusedError, UsageError
from harness_policy.text import counted

if TYPE_CHECKING:
    from cli.demo.backtest import Demo

app = CommandGroup()

_NEXT_STEPS = f"""
Now try it on your own history. Neither changes your agents or transcripts:

  harness ingest            # read your {agent_titles("and")} transcripts
  harness rules backtest    # see what each rule would have caught"""


@app.command()
def demo(
    output: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the HTML report here, not to the temporary folder."),
    ] = None,
    live: Annotated[
        bool, typer.Option("--live", help="Watch a rule go from shadow to stopping a real process.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Try the rules on a synthetic fleet.

    It reads and keeps nothing of yours.
    """
    if live and output:
        raise UsageError("--live writes no report; leave out --output")
    if live:
        _run_live(as_json)
    else:
        _run_backtest(output, as_json)


def _run_live(as_json: bool) -> None:
    from cli.demo.live import live_demo

    complain("note", "setting up a scratch service with a synthetic fleet")
    with interrupting_signals(), live_demo() as running:
        if not as_json and sys.stdin.isatty() and sys.stdout.isatty():
            from cli.console.narrated import watch

            watch(running)
        else:
            for step in running.steps():
                print(step.model_dump_json() if as_json else step.text, flush=True)
    if not as_json:
        print("The scratch service, its agents and its files are gone.\n" + _NEXT_STEPS)


def _run_backtest(output: Path | None, as_json: bool) -> None:
    from backtest.reports.html import render_html
    from cli.demo.backtest import run_demo
    from cli.reports.backtest import print_backtest

    result, explanations = run_demo()
    if output or not as_json:
        output = _save(render_html(result.backtest, explanations, synthetic=True), output)
    if as_json:
        print_json(result)
        return
    _print_introduction(result)
    print_backtest(result.backtest)
    if output:
        print(f"\nOpen the HTML report to see why each rule fired: {output.absolute().as_uri()}")
    print(_NEXT_STEPS)


def _save(page: str, path: Path | None) -> Path:
    try:
        if path is None:
            descriptor, name = tempfile.mkstemp(prefix="harness-policy-demo-", suffix=".html")
            os.close(descriptor)
            path = Path(name)
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise RefusedError(f"{path or 'the report'} cannot be written: {error.strerror}") from None
    return path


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
