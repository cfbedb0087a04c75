"""The tree of commands. A command imports the layers below only when it runs, which keeps `--help` quick."""

from typing import Annotated

import typer

from cli.commands import (
    ask,
    authoring,
    console,
    demo,
    doctor,
    events,
    evidence,
    exec,
    explain,
    facts,
    graph,
    graph_sync,
    hooks,
    ingest,
    live,
    mcp,
    mine,
    one_shot,
    policy,
    proposals,
    propose,
    review,
    rules,
    serve,
    shadow,
    weights,
    why,
)
from cli.help import PlainHelp

rule_commands = typer.Typer(
    help="Write rules, try them on history, and see why they fire.", no_args_is_help=True
)
rule_commands.add_typer(rules.app)
rule_commands.add_typer(authoring.app)
rule_commands.add_typer(explain.app)
rule_commands.add_typer(live.app)
rule_commands.add_typer(shadow.app)
rule_commands.add_typer(review.app)
rule_commands.add_typer(mine.app)
rule_commands.add_typer(propose.app)
rule_commands.add_typer(proposals.app)

graph_commands = typer.Typer(help="See who is where, and what is linked to what.", no_args_is_help=True)
graph_commands.add_typer(graph.app)
graph_commands.add_typer(graph_sync.app)

memory_commands = typer.Typer(help="Maintain how agents' votes on facts are weighed.", no_args_is_help=True)
memory_commands.add_typer(weights.app, name="weights")

app = typer.Typer(
    help="Guardrails for fleets of coding agents, backtested on their real history.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    cls=PlainHelp,
)
app.add_typer(ingest.app)
app.add_typer(rule_commands, name="rules")
app.add_typer(serve.app)
app.add_typer(console.app)
app.add_typer(doctor.app)
app.add_typer(exec.app)
app.add_typer(hooks.app)
app.add_typer(mcp.app)
app.add_typer(one_shot.app, name="one-shot")
app.add_typer(policy.app)
app.add_typer(events.app)
app.add_typer(why.app)
app.add_typer(ask.app)
app.add_typer(graph_commands, name="graph")
app.add_typer(facts.app, name="facts")
app.add_typer(memory_commands, name="memory")
app.add_typer(evidence.app, name="evidence")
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
