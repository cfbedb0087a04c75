"""The tree of commands, and how `--help` reads.

A command imports the layers below only when it runs, which keeps `--help` quick.
"""

from typing import Annotated, Any, ClassVar

import typer
from typer.core import TyperArgument, TyperGroup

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
    setup,
)


class Sectioned(TyperGroup):
    """Lists its commands under headings, in the order of the work."""

    sections: ClassVar[dict[str, str]]
    """The names under each heading, with spaces between them."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for heading, names in self.sections.items():
            with formatter.section(heading):
                rows = [(name.ljust(width), self.commands[name].short_help) for name in names.split()]
                formatter.write_dl(rows)


class PlainHelp(Sectioned):
    """For the root, with `rich_markup_mode=None`: Rich would take `[policy_repo.NAME]` for a style."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        _tidy(self)

    def get_params(self, ctx: Any) -> Any:
        """`harness completion` replaces Typer's two options, which guess the shell and edit its files."""
        return [each for each in super().get_params(ctx) if not each.opts[0].endswith("-completion")]

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        """`harness backtest` is told where that command is."""
        word = args[0]
        groups = [name for name, each in self.commands.items() if word in getattr(each, "commands", ())]
        if groups and word not in self.commands and not ctx.resilient_parsing:
            meant = " or ".join(f"'{group} {word}'" for group in groups)
            ctx.fail(f"No such command '{word}'. Did you mean {meant}?")
        return super().resolve_command(ctx, args)


def _tidy(group: TyperGroup) -> None:
    for command in group.commands.values():
        # Otherwise completion cuts each summary to 45 characters.
        command.short_help = command.short_help or (command.help or "").partition("\n\n")[0]
        for parameter in command.params:
            if isinstance(parameter, TyperArgument) and parameter.metavar:
                # The usage line adds its own brackets and dots.
                parameter.metavar = parameter.metavar.removesuffix("...").strip("[]")
                # A Python type such as `<list[str]>` tells a user nothing.
                parameter.display_type_rich = lambda ctx: ""  # type: ignore[method-assign]
        if isinstance(command, TyperGroup):
            _tidy(command)


_INTRODUCTION = """Guardrails for fleets of coding agents, backtested on their real history.

\b
Start with:
  harness setup
"""


class _Commands(PlainHelp):
    sections = {
        "Try rules on your history": "ingest rules demo",
        "Run them live": "setup init service serve reload doctor policy",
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
        "Watch live": "shadow fires verdict allow holds clear verify",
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
app.add_typer(setup.app)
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
