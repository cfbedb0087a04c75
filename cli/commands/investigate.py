"""`harness console`, `why` and `ask`."""

import os
import sys
from typing import Annotated, Literal

import typer

from cli.failures import fail, interrupting_signals
from cli.options import LOCAL, CommandGroup, Json, Server, WithCommands, showing
from cli.output import console, print_json, print_result
from harness_policy.errors import UsageError

app = CommandGroup()
_EXIT_CODES = {"held": 75, "interrupted": 130}


@app.command("console")
def open_console(
    screen: Annotated[
        Literal["feed", "board", "rules", "graph", "facts", "ask"], typer.Option(help="The one to open on.")
    ] = "feed",
    server: Server = LOCAL,
) -> None:
    """See what waits on you, and act with a key.

    It shows holds, shadow fires, proposals and facts.
    """
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise UsageError(
            "the console needs a terminal; in a script, use `harness rules holds`, `harness rules fires` "
            "or `harness facts pending` with --json"
        )
    from cli.console.app import Console

    first = server.connect()
    console = Console((lambda: first) if server.url else server.connect, screen=screen)
    console.run()
    if console.link.busy:
        # Shutting the interpreter down under a thread that is inside DuckDB aborts it.
        os._exit(console.return_code or 0)
    raise typer.Exit(console.return_code or 0)


@app.command()
def why(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="[NAME]", help="A run, a harness for its latest run, or a session's id or its start."
        ),
    ] = None,
    branch: Annotated[
        str | None, typer.Option(metavar="REPO@BRANCH", help="Show what changed since its last green run.")
    ] = None,
    commands: WithCommands = False,
    as_json: Json = False,
    server: Server = LOCAL,
) -> None:
    """Tell what a run did, what fired, and how it ended."""
    if (name is None) == (branch is None):
        raise UsageError(
            "give a run, a harness or a session, or else --branch REPO@BRANCH; "
            "for why a call was refused, see `harness rules fires`"
        )
    from cli.reports.why import branch_lines, story_lines
    from policy_service.api.graph import WhyBranchRequest, WhyRequest

    graph = server.connect().graph
    if branch is not None:
        changes = graph.why_branch(WhyBranchRequest(branch=branch))
        print_json(changes) if as_json else print("\n".join(branch_lines(changes)))
    elif name is not None:
        story = graph.why_run(WhyRequest(name=name, commands=showing(commands, not as_json)))
        print_json(story) if as_json else print("\n".join(story_lines(story)))


@app.command("ask")
def ask_question(
    words: Annotated[list[str], typer.Argument(metavar="QUESTION", help='Such as "Why did nightly fail?"')],
    as_json: Json = False,
) -> None:
    """Have an agent answer a question about the fleet.

    Its tools are read-only, and what it cites is checked.
    """
    from cli.reports.one_shots import print_answer
    from policy_service.workflows.ask import UnansweredError, ask

    try:
        with interrupting_signals(), console(stderr=True).status("Asking. Ctrl-C cancels."):
            answer = ask(LOCAL.connect(), " ".join(words))
    except UnansweredError as error:
        fail(str(error), _EXIT_CODES.get(error.outcome, 1), sys.stdout if as_json else None)
    print_result(answer, as_json, print_answer)
