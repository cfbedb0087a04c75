"""`harness rules lint` and `harness rules backtest`."""

import sys
from enum import StrEnum
from typing import Annotated

import typer

from cli.options import Json, Since, Snapshot, Until
from cli.output import print_json
from cli.rule_arguments import Rules, names_and_files

app = typer.Typer()


class Format(StrEnum):
    table = "table"
    json = "json"
    markdown = "markdown"


@app.command()
def backtest(
    rules: Rules = None,
    since: Since = "30d",
    until: Until = None,
    report: Annotated[
        Format, typer.Option("--format", help="markdown is a pull-request body.")
    ] = Format.table,
    as_json: Json = False,
    snapshot: Snapshot = None,
) -> None:
    """Replay history, and show what each rule would have caught. Nothing is written or acted on."""
    from cli.reports.lint import problem_lines
    from policy_service.api.connect import connect
    from policy_service.api.rules import BacktestRequest

    names, files = names_and_files(rules)
    request = BacktestRequest(names=names, files=files, since=since, until=until)
    result = connect(snapshot=snapshot).rules.backtest(request)
    for line in problem_lines(result.disabled):
        print(line, file=sys.stderr)
    if as_json or report is Format.json:
        print_json(result)
    elif report is Format.markdown:
        from backtest.reports.markdown import render_markdown

        print(render_markdown(result), end="")
    elif result.rules or not result.disabled:
        from cli.reports.backtest import print_backtest

        print_backtest(result)
    if rules and result.disabled:
        raise typer.Exit(1)


@app.command()
def lint(rules: Rules = None, as_json: Json = False) -> None:
    """Check rule files: syntax, types, limits, and conditions that can never hold."""
    from cli.reports.lint import print_lint
    from policy_service.api.choice import RuleChoice
    from policy_service.api.connect import connect

    names, files = names_and_files(rules)
    result = connect().rules.lint(RuleChoice(names=names, files=files))
    (print_json if as_json else print_lint)(result)
    if not result.ok:
        raise typer.Exit(1)
