"""`harness ask`."""

import sys
from typing import Annotated

import typer

from cli.failures import fail
from cli.options import Json
from cli.output import console, print_json

app = typer.Typer()

_EXIT_CODES = {"held": 75, "interrupted": 130}


@app.command("ask")
def ask_question(
    words: Annotated[list[str], typer.Argument(metavar="QUESTION", help='Such as "Why did nightly fail?"')],
    as_json: Json = False,
) -> None:
    """Have an agent answer a question about the fleet.

    Its tools are read-only, and what it cites is checked.
    """
    from cli.reports.ask import print_answer
    from cli.signals import interrupting_signals
    from policy_service.rpc.connect import connect
    from policy_service.workflows.ask import UnansweredError, ask

    try:
        with interrupting_signals(), console(stderr=True).status("Asking. Ctrl-C cancels."):
            answer = ask(connect(), " ".join(words))
    except UnansweredError as error:
        fail(str(error), _EXIT_CODES.get(error.outcome, 1), sys.stdout if as_json else None)
    if as_json:
        print_json(answer)
    else:
        print_answer(answer)
