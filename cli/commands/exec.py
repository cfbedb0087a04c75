"""`harness exec` and `harness gate`."""

import sys
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from cli.options import Json, Server, TokenFile
from cli.output import complain, print_json
from harness_policy.errors import UsageError

app = typer.Typer()

_HELD = 75  # EX_TEMPFAIL

_Name = Annotated[
    str, typer.Argument(metavar="NAME", help="The harness: a name of your choice for the agent.")
]


class _NameThenDashes(TyperCommand):
    """The parser drops `--`, so `exec -- echo rm x` would name the harness `echo` and run `rm x`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        own = args[: args.index("--")] if "--" in args else args
        names = [word for word in own if not word.startswith("-")]
        if (
            (own == args or len(names) != 1)
            and {"--help", "-h"}.isdisjoint(own)
            and not ctx.resilient_parsing
        ):
            raise UsageError(
                "give a name for the agent, then --, then its command: harness exec nightly -- claude -p …"
            )
        return super().parse_args(ctx, args)


@app.command("exec", cls=_NameThenDashes)
def execute(
    name: _Name,
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="Run without a shell.")],
    as_json: Annotated[
        bool, typer.Option("--json", help="End with a line of JSON on standard error.")
    ] = False,
) -> None:
    """Run a command so that rules can hold or stop it.

    It is journaled as a run of the harness NAME. While that is held, it exits 75.
    """
    from policy_service.api.runs import Gate
    from policy_service.config.home import Home
    from policy_service.workflows.exec import supervise

    result = supervise(Home.of_user(), name, command, complain)
    if as_json:
        print(result.model_dump_json(ensure_ascii=True), file=sys.stderr)
    elif isinstance(result, Gate):
        complain("held", result.refusal)
    elif result.stopped_by:
        complain(
            "stopped", f"the rule {result.stopped_by} ended {result.run}; see harness-policy rules holds"
        )
    raise typer.Exit(_HELD if isinstance(result, Gate) else result.exit_code)


@app.command("gate")
def gate(name: _Name, as_json: Json = False, server: Server = None, token_file: TokenFile = None) -> None:
    """Exit 75 if the harness is held, and 0 if it may start."""
    from policy_service.api.runs import GateRequest
    from policy_service.config.home import Home
    from policy_service.rpc.connect import connect
    from policy_service.workflows.exec import ask_gate

    if server is None and token_file is None:
        result = ask_gate(Home.of_user(), name, complain)
    else:
        result = connect(server=server, token_file=token_file).runs.gate(GateRequest(harness=name))
    if as_json:
        print_json(result)
    elif result.held:
        complain("held", result.refusal)
    raise typer.Exit(_HELD if result.held else 0)
