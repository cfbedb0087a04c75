"""The tree of commands. A command imports the layers below only when it runs, which keeps `--help` quick."""

import typer

from cli.commands import demo, events, ingest, rules

app = typer.Typer(
    help="Guardrails for fleets of coding agents, backtested on their real history.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
app.add_typer(ingest.app)
app.add_typer(rules.app, name="rules")
app.add_typer(events.app)
app.add_typer(demo.app)
