"""`harness rules lint` and `harness rules backtest`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from enum import StrEnum
from io import StringIO
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from aggregates.errors import RefusedError, UsageError
from cli.options import Json, Since, Snapshot, Until
from cli.output import print_json
from cli.rule_arguments import Rules, names_and_files

if TYPE_CHECKING:
    from policy_engine.rules.source import RuleText
    from policy_service.api.rules import BacktestRequest

app = typer.Typer()


class Format(StrEnum):
    table = "table"
    json = "json"
    markdown = "markdown"
    html = "html"


@app.command()
def backtest(
    rules: Rules = None,
    since: Since = "30d",
    until: Until = None,
    against: Annotated[
        str | None,
        typer.Option(metavar="FILE|NAME", help="Show the fires gained and lost against this rule."),
    ] = None,
    sweep: Annotated[
        bool, typer.Option("--sweep", help="Count the fires at neighbouring values of each threshold.")
    ] = False,
    report: Annotated[
        Format, typer.Option("--format", help="markdown is a pull-request body; html is one page.")
    ] = Format.table,
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the report to this file.")
    ] = None,
    as_json: Json = False,
    snapshot: Snapshot = None,
) -> None:
    """Replay history, and show what each rule would have caught. Nothing is stored or acted on."""
    from cli.reports.lint import problem_lines
    from policy_service.api.connect import connect
    from policy_service.api.rules import BacktestRequest

    names, files = names_and_files(rules)
    request = BacktestRequest(names=names, files=files, since=since, until=until, sweep=sweep)
    if against is not None:
        request.baselines = _baseline(request, against)
    api, report = connect(snapshot=snapshot), Format.json if as_json else report
    if report is Format.html:
        from cli.reports.html import html_report

        page, result = html_report(api, request)
    else:
        result = api.rules.backtest(request)
    for line in problem_lines(result.disabled):
        print(line, file=sys.stderr)
    with _printing_to(output):
        if report is Format.html:
            print(page, end="")
        elif report is Format.json:
            print_json(result)
        elif report is Format.markdown:
            from backtest.reports.markdown import render_markdown

            print(render_markdown(result), end="")
        elif result.rules or not result.disabled:
            from cli.reports.backtest import print_backtest
            from cli.reports.commands import Commands

            print_backtest(result, Commands.after(request, snapshot))
    if rules and result.disabled:
        raise typer.Exit(1)


def _baseline(request: "BacktestRequest", against: str) -> "dict[str, str | RuleText]":
    chosen = [*request.names, *(file.stem for file in request.files)]
    if len(chosen) != 1:
        raise UsageError(
            "--against compares one rule with another: harness rules backtest FILE --against NAME"
        )
    names, files = names_and_files([against])
    if len(files) > 1:
        raise UsageError(f"--against takes one rule, and {against} holds {len(files)}")
    return {chosen[0]: files[0] if files else names[0]}


@contextmanager
def _printing_to(path: Path | None) -> Iterator[None]:
    """The file is touched only once the whole report is there."""
    if path is None:
        yield
        return
    with redirect_stdout(StringIO()) as printed:
        yield
    if not printed.getvalue():
        return
    try:
        path.write_text(printed.getvalue(), encoding="utf-8")
    except OSError as error:
        raise RefusedError(f"{path} cannot be written: {error.strerror}") from None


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
