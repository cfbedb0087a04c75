"""`harness rules lint`, `backtest`, `explain`, `list` and `show`."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from enum import StrEnum
from io import StringIO
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cli.completion import rule_names
from cli.options import (
    LOCAL,
    CommandGroup,
    Json,
    Server,
    Since,
    Snapshot,
    Until,
    WithCommands,
    chosen_format,
    note_hub,
    showing,
)
from cli.output import complain, print_json, print_result
from cli.rule_arguments import drafts, every_loaded_rule, is_path, rule_choice
from harness_policy.errors import RefusedError, UsageError
from harness_policy.text import printable

if TYPE_CHECKING:
    from policy_engine.rules.source import RuleText
    from policy_service.api.rules import BacktestRequest

app = CommandGroup()
_RULES = "[NAME|FILE|FOLDER]..."
_LATEST_ROWS = 5


class Format(StrEnum):
    """The forms of a backtest's report."""

    table = "table"
    json = "json"
    markdown = "markdown"
    html = "html"


_FORMAT_OF_SUFFIX = {
    ".json": Format.json,
    ".md": Format.markdown,
    ".markdown": Format.markdown,
    ".html": Format.html,
    ".htm": Format.html,
}


@app.command()
def backtest(
    rules: Annotated[
        list[str] | None,
        typer.Argument(
            metavar=_RULES, help="Which rules; by default, every loaded rule.", autocompletion=rule_names
        ),
    ] = None,
    since: Since = "30d",
    until: Until = None,
    against: Annotated[
        str | None,
        typer.Option(
            metavar="NAME|FILE",
            help="Show the fires gained and lost against a file or a loaded rule.",
            autocompletion=rule_names,
        ),
    ] = None,
    sweep: Annotated[
        bool, typer.Option("--sweep", help="Count the fires at neighbouring values of each threshold.")
    ] = False,
    report: Annotated[
        Format | None, typer.Option("--format", help="markdown is a pull-request body; html is one page.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the report to this file, in the format of its suffix."),
    ] = None,
    with_commands: WithCommands = False,
    as_json: Json = False,
    snapshot: Snapshot = None,
    server: Server = LOCAL,
) -> None:
    """Show what each rule would have caught in your history.

    Nothing is stored or acted on.
    """
    from cli.reports.backtest import Commands, fires_shown
    from cli.reports.rules import problem_lines
    from policy_service.api.rules import BacktestRequest

    report = _format(report, as_json, output)
    choice = rule_choice(rules) if rules else every_loaded_rule()
    request = BacktestRequest(names=choice.names, files=choice.files, since=since, until=until, sweep=sweep)
    request.commands = showing(with_commands, report is Format.table)
    if report in (Format.table, Format.json):
        request.moments = not rules and not sweep
        request.details = 0 if request.moments else fires_shown(len(choice.names) + len(choice.files), sweep)
    if against is not None:
        request.baselines = _baseline(request, against)
    api = server.connect(snapshot)
    commands = Commands.after(request, snapshot, server.url, server.token_file)
    if output:
        files = [file for file in (*request.files, *request.baselines.values()) if not isinstance(file, str)]
        _check_output(output, [snapshot, api.workspace.home.store, *(Path(file.path) for file in files)])
    if report is Format.html:
        from backtest.reports.html import render_html

        explained = api.rules.report(request)
        result = explained.backtest
        page = render_html(result, explained.explanations, commands.explain)
    else:
        result = api.rules.backtest(request)
    for warning in api.rules.cautions(request).warnings:
        complain("warning", warning)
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

            print_backtest(result, commands)
    note_hub(api, server)
    if rules and result.disabled:
        raise typer.Exit(1)


def _format(given: Format | None, as_json: bool, output: Path | None) -> Format:
    implied = _FORMAT_OF_SUFFIX.get(output.suffix.lower() if output else "", Format.table)
    return Format(chosen_format(given, as_json) or implied)


def _check_output(output: Path, inputs: list[Path | None]) -> None:
    remedy = "name another file, such as report.md"
    if any(name.lower().endswith(".toml") for name in (output.name, os.path.realpath(output))):
        raise UsageError(f"--output {output}: a .toml file is for rules, tests and settings; {remedy}")
    for path in filter(None, inputs):
        with suppress(OSError):
            if output.samefile(path):
                raise UsageError(f"--output {output} would replace a file that the backtest reads; {remedy}")


def _baseline(request: "BacktestRequest", against: str) -> "dict[str, str | RuleText]":
    """A name here is always the loaded rule, so that a draft can be compared with what it will replace."""
    from policy_engine.rules.source import read_rules

    chosen = [*request.names, *(file.stem for file in request.files)]
    if len(chosen) != 1:
        raise UsageError(
            "--against compares one rule with another: harness rules backtest FILE --against NAME"
        )
    files = read_rules(Path(against)) if is_path(against) else []
    if len(files) > 1:
        raise UsageError(f"--against takes one rule, and {against} holds {len(files)}")
    return {chosen[0]: files[0] if files else against}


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
    print(printable(f"Wrote {path}"), file=sys.stderr)


@app.command()
def lint(
    rules: Annotated[
        list[str] | None,
        typer.Argument(
            metavar=_RULES,
            help="By default those in ./rules, or else every loaded rule.",
            autocompletion=rule_names,
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Check rule files for mistakes.

    It checks syntax, types, limits, and conditions that can never hold.
    """
    from cli.reports.rules import print_lint

    service, choice = LOCAL.connect().rules, rule_choice(rules)
    result = service.lint(choice)
    for warning in service.cautions(choice).warnings:
        complain("warning", warning)
    print_result(result, as_json, print_lint)
    if not result.ok:
        raise typer.Exit(1)


@app.command()
def explain(
    fire_id: Annotated[
        str | None, typer.Argument(metavar="[FIRE_ID]", help="A fire's id, from `rules fires` or a backtest.")
    ] = None,
    rule: Annotated[
        str | None, typer.Option(metavar="NAME|FILE", help="The rule to explain.", autocompletion=rule_names)
    ] = None,
    event: Annotated[
        str | None, typer.Option(metavar="ID", help="An id from `harness events`, or tick:<time>.")
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(metavar="30d|TIME|all", help="Work out cooldowns as a backtest with this --since does."),
    ] = None,
    until: Until = None,
    every_row: Annotated[
        bool, typer.Option("--all", help="List all counted rows, up to 10,000 for each aggregate.")
    ] = False,
    context: Annotated[
        bool, typer.Option("--context", help="Show the turns around the event, read from its transcript.")
    ] = False,
    commands: WithCommands = False,
    as_json: Json = False,
    snapshot: Snapshot = None,
    server: Server = LOCAL,
) -> None:
    """Show why a rule fired at an event, or why it did not."""
    from cli.reports.explain import print_explanation
    from policy_service.features.explain import MAX_LISTED_ROWS, ExplainRequest

    request = ExplainRequest(
        fire_id=fire_id,
        rule=None if rule is None else rule_choice([rule]),
        drafts=drafts(),
        event_id=event,
        since=since,
        until=until,
        most_rows=MAX_LISTED_ROWS if every_row or as_json else _LATEST_ROWS,
        commands=showing(commands, context or not as_json),
        context=context,
    )
    result = server.connect(snapshot).rules.explain(request)
    if rule is None and result.source == "file":
        complain("note", f"using ./rules/{result.rule}.toml")
    print_result(result, as_json, print_explanation, every_row)


@app.command("list")
def list_rules(as_json: Json = False, server: Server = LOCAL) -> None:
    """List the loaded rules, and what each may do."""
    from cli.reports.rules import print_rules

    result = server.connect().rules.list_rules()
    if as_json:
        print_json(result.rules)
    else:
        print_rules(result.rules)
    for warning in result.warnings:
        complain("warning", warning)


@app.command()
def show(
    rule: Annotated[
        str, typer.Argument(metavar="NAME|FILE", help="A rule's name or file.", autocompletion=rule_names)
    ],
    as_json: Json = False,
    server: Server = LOCAL,
) -> None:
    """Show one rule in full, with the enforce entry that pins it."""
    from cli.reports.rules import print_rule

    result = server.connect().rules.show_rule(rule_choice([rule]))
    print_result(result, as_json, print_rule)
