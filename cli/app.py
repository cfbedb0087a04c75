"""The tree of commands. A command imports the layers below only when it runs, which keeps `--help` quick."""

from typing import Annotated

import typer

from cli.commands import (
    admin,
    agents,
    authoring,
    demo,
    events,
    facts,
    graph,
    ingest,
    investigate,
    live,
    proposals,
    rules,
)
from cli.help import PlainHelp, Sectioned

_INTRODUCTION = """Guardrails for fleets of coding agents, backtested on their real history.

\b
Start with:
  harness ingest
  harness rules backtest
"""


class _Commands(PlainHelp):
    sections = {
        "Try rules on your history": "ingest rules demo",
        "Run them live": "init serve reload doctor policy",
        "Hold and stop agents": "hooks exec gate",
        "See what happened": "console why events ask",
        "Fleet memory": "graph facts memory",
        "Upkeep": "journal evidence one-shot completion",
        "Called by agents": "mcp hook",
    }


class _RuleCommands(Sectioned):
    sections = {
        "Try on history": "backtest explain list show",
        "Write": "new lint test mine",
        "Review": "propose proposals review",
        "Watch live": "shadow fires verdict holds clear verify",
    }


rule_commands = typer.Typer(
    help="Backtest, write, propose and watch rules.", no_args_is_help=True, cls=_RuleCommands
)
rule_commands.add_typer(rules.app)
rule_commands.add_typer(authoring.app)
rule_commands.add_typer(live.app)
rule_commands.add_typer(proposals.app)

graph_commands = typer.Typer(help="See who is where, and what is linked to what.", no_args_is_help=True)
graph_commands.add_typer(graph.app)

memory_commands = typer.Typer(help="Maintain the weights of votes on facts.", no_args_is_help=True)
memory_commands.add_typer(facts.weights_app, name="weights")

app = typer.Typer(
    help=_INTRODUCTION,
    epilog="Commands take --json. Times are UTC.",
    context_settings={"help_option_names": ["--help", "-h"]},
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    cls=_Commands,
)
app.add_typer(ingest.app)
app.add_typer(rule_commands, name="rules")
app.add_typer(admin.app)
app.add_typer(investigate.app)
app.add_typer(agents.app)
app.add_typer(agents.one_shot_app, name="one-shot")
app.add_typer(events.app)
app.add_typer(graph_commands, name="graph")
app.add_typer(facts.app, name="facts")
app.add_typer(memory_commands, name="memory")
app.add_typer(events.evidence_app, name="evidence")
app.add_typer(demo.app)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"harness-policy {version('harness-policy')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass
