"""`harness rules explain`, `list` and `show`."""

from typing import Annotated

import typer

from cli.completion import rule_names
from cli.options import Json, Server, Snapshot, TokenFile, Until
from cli.output import complain, print_json
from cli.rule_arguments import drafts, rule_choice

app = typer.Typer()

_LATEST_ROWS = 5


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
    as_json: Json = False,
    snapshot: Snapshot = None,
    server: Server = None,
    token_file: TokenFile = None,
) -> None:
    """Show why a rule fired at an event, or why it did not."""
    from cli.reports.explain import print_explanation
    from policy_service.features.explain import MAX_LISTED_ROWS, ExplainRequest
    from policy_service.rpc.connect import connect

    request = ExplainRequest(
        fire_id=fire_id,
        rule=None if rule is None else rule_choice([rule]),
        drafts=drafts(),
        event_id=event,
        since=since,
        until=until,
        most_rows=MAX_LISTED_ROWS if every_row or as_json else _LATEST_ROWS,
    )
    result = connect(snapshot=snapshot, server=server, token_file=token_file).rules.explain(request)
    if rule is None and result.source == "file":
        complain("note", f"using ./rules/{result.rule}.toml")
    if as_json:
        print_json(result)
    else:
        print_explanation(result, every_row)


@app.command("list")
def list_rules(as_json: Json = False, server: Server = None, token_file: TokenFile = None) -> None:
    """List the loaded rules, and what each may do."""
    from cli.reports.catalog import print_rules
    from policy_service.rpc.connect import connect

    result = connect(server=server, token_file=token_file).rules.list_rules()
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
    server: Server = None,
    token_file: TokenFile = None,
) -> None:
    """Show one rule in full, with the enforce entry that pins it."""
    from cli.reports.catalog import print_rule
    from policy_service.rpc.connect import connect

    result = connect(server=server, token_file=token_file).rules.show_rule(rule_choice([rule]))
    (print_json if as_json else print_rule)(result)
