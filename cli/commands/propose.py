"""`harness rules propose`."""

import json
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from aggregates.errors import UsageError
from aggregates.text import clipped, printable
from cli.options import Json
from cli.output import complain

if TYPE_CHECKING:
    from policy_service.client.propose.results import Outcome

app = typer.Typer()


@app.command()
def propose(
    paths: Annotated[
        list[Path] | None, typer.Argument(metavar="FILE", help="Rule files, or folders of them.")
    ] = None,
    policy_repo: Annotated[
        str | None, typer.Option(metavar="NAME", help="Which [policy_repo.NAME], if there are several.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Change nothing, and show each pull request's body.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Open a pull request for each rule, with its tests and its backtest."""
    from backtest.testing.files import read_with_tests
    from policy_service.api.connect import connect
    from policy_service.client.propose import run
    from policy_service.client.propose.results import Proposal

    if not paths:
        raise UsageError("there are no stored proposals; give a rule file: harness rules propose FILE...")
    proposals = [
        Proposal(rule=pair.rule, tests=pair.tests) for path in paths for pair in read_with_tests(path)
    ]
    result = run.propose(connect(), proposals, policy_repo, dry_run=dry_run, sleep=_wait_aloud)
    if as_json:
        print(json.dumps([outcome.model_dump() for outcome in result.outcomes], indent=2))
    else:
        for outcome in result.outcomes:
            _print_outcome(outcome, dry_run)
    for label, messages in (("warning", result.warnings), ("error", result.errors)):
        for message in messages:
            complain(label, message)
    if not result.ok:
        raise typer.Exit(1)


def _wait_aloud(seconds: float) -> None:
    complain("note", f"the forge is not ready; trying again in {seconds:.0f}s")
    time.sleep(seconds)


def _print_outcome(outcome: "Outcome", dry_run: bool) -> None:
    state = "unchanged" if outcome.unchanged else outcome.state
    would = "would be " if dry_run and outcome.body is not None else ""
    lines = [f"{outcome.rule}: {would}{state} {outcome.url or ''}".rstrip()]
    lines += [f"  {line}" for line in (outcome.detail or "").splitlines()]
    if outcome.comment:
        lines += ["  last review comment:"]
        lines += [f"  > {line}" for line in clipped(outcome.comment, 2000).splitlines()]
    for line in lines:
        print(printable(line))
    if outcome.body is not None:
        # The zero-width spaces that disarm mentions would only clutter a terminal.
        body = outcome.body.replace("\N{ZERO WIDTH SPACE}", "").split("\n")
        print("", *map(printable, body), sep="\n")
