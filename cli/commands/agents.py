"""Running and connecting agents: `harness exec`, `gate`, `hooks`, `hook`, `mcp` and `one-shot`."""

import os
import sys
from functools import partial
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from cli.completion import one_shot_names
from cli.options import LOCAL, CommandGroup, Json, Server
from cli.output import complain, print_json, print_result
from fleet_memory.agents.table import agent_titles, hookable
from harness_policy.errors import UsageError
from harness_policy.text import printable

app = CommandGroup()

_HELD = 75  # EX_TEMPFAIL

_Name = Annotated[
    str, typer.Argument(metavar="NAME", help="The harness: a name of your choice for the agent.")
]
_HOOKABLE = hookable()

settings_commands = CommandGroup(
    help=f"Let rules reach your agents.\n\nThere are hooks for {agent_titles('and', hooked=True)}.",
    no_args_is_help=True,
)
hook_commands = CommandGroup(
    help="Answer a hook of an agent, or of Harness.\n\n"
    f"`hooks install` has an agent call `hook {'|'.join(_HOOKABLE)} [--fail-closed]`."
)
app.add_typer(settings_commands, name="hooks")
app.add_typer(hook_commands, name="hook")

_Agent = Annotated[
    str,
    typer.Argument(metavar="AGENT", help=f"{' or '.join(_HOOKABLE)}.", autocompletion=lambda: [*_HOOKABLE]),
]
one_shot_app = CommandGroup(help="List and fire scheduled agents, such as rule miners.", no_args_is_help=True)

_EXIT_CODES = {"success": 0, "held": 75, "interrupted": 130}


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
def gate(name: _Name, as_json: Json = False, server: Server = LOCAL) -> None:
    """Exit 75 if the harness is held, and 0 if it may start."""
    from policy_service.api.runs import GateRequest
    from policy_service.config.home import Home
    from policy_service.workflows.exec import ask_gate

    if server == LOCAL:
        result = ask_gate(Home.of_user(), name, complain)
    else:
        result = server.connect().runs.gate(GateRequest(harness=name))
    if as_json:
        print_json(result)
    elif result.held:
        complain("held", result.refusal)
    raise typer.Exit(_HELD if result.held else 0)


@settings_commands.command("install")
def install(
    agent: _Agent,
    fail_closed: Annotated[
        bool, typer.Option("--fail-closed", help="Refuse all work while the service cannot be asked.")
    ] = False,
    managed: Annotated[
        bool, typer.Option("--managed", help="Instead, print the entry for the agent's managed settings.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Add the hook to the agent's user settings.

    Everything else there is kept.
    """
    from policy_service.config.home import Home
    from policy_service.features.hooks.install import install_hook, managed_hook
    from policy_service.features.hooks.readiness import remaining_steps
    from policy_service.workflows.service import remember_operator

    if managed:
        from cli.reports.setup import print_managed_hook

        print_result(managed_hook(agent, fail_closed=fail_closed), as_json, print_managed_hook)
        return
    home = Home.of_user()
    change = install_hook(agent, home, fail_closed=fail_closed)
    remember_operator(home)
    if as_json:
        print_json(change)
        return
    print(f"{'Installed the hook' if change.changed else 'The hook is already'} in {printable(change.file)}")
    print(_HOOKABLE[agent].after_install)
    if fail_closed:
        print("While the service cannot be asked, every prompt and tool call will be refused.")
    if steps := list(remaining_steps(home)):
        print("\nStill to do:", *(f"  - {printable(step)}" for step in steps), sep="\n")


@settings_commands.command("uninstall")
def uninstall(agent: _Agent, as_json: Json = False) -> None:
    """Take the hook out of the agent's user settings."""
    from policy_service.api.operation import check_operator
    from policy_service.config.home import Home
    from policy_service.features.hooks.install import uninstall_hook

    check_operator(Home.of_user())
    change = uninstall_hook(agent)
    if as_json:
        print_json(change)
    else:
        print(
            f"{'Removed the hook from' if change.changed else 'The hook is not in'} {printable(change.file)}"
        )


@hook_commands.command("harness-notify")
def harness_notify(as_json: Json = False) -> None:
    """Journal loop stops, as Harness's notify command.

    Its other messages are ignored.
    """
    from policy_service.workflows.harness_notify import MAX_MESSAGE_BYTES, pass_on

    result = pass_on(LOCAL.connect(), sys.stdin.buffer.read(MAX_MESSAGE_BYTES + 1))
    if as_json:
        print_json(result)


@app.command()
def mcp(
    whoami: Annotated[
        bool,
        typer.Option("--whoami", help="Serve nothing; print who the caller is taken for, and its tools."),
    ] = False,
    as_json: Json = False,
) -> None:
    """Serve tools to an agent over MCP, on standard input and output."""
    from policy_service.processes.run_files import TOKEN_VARIABLE

    token = os.environ.get(TOKEN_VARIABLE, "")
    if whoami:
        _print_caller(token, as_json)
    elif as_json:
        raise UsageError("--json goes with --whoami")
    else:
        from policy_service.workflows.mcp_server import serve_stdio

        serve_stdio(token)


def _print_caller(token: str, as_json: bool) -> None:
    from policy_service.api.agents import Credentials

    tools, credentials = LOCAL.connect().agents, Credentials(token=token)
    agent = tools.who_am_i(credentials)
    if as_json:
        print_json(agent)
        return
    for key, value in [*agent, ("tools", [each.name for each in tools.list_tools(credentials).tools])]:
        shown = ", ".join(value) if isinstance(value, list) else value
        print(f"{key.replace('_', ' '):<9} {printable(shown) or '-'}")


@one_shot_app.command("list")
def listing(as_json: Json = False) -> None:
    """List the scheduled jobs, with their next and last firing."""
    from cli.reports.one_shots import print_jobs

    result = LOCAL.connect().one_shots.listing()
    if as_json:
        print_json(result.jobs)
    else:
        print_jobs(result.jobs)
    if not result.service_running:
        complain("note", "schedules fire only while the service runs")


@one_shot_app.command()
def run(
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="As in [one_shot.NAME].", autocompletion=one_shot_names)
    ],
    as_json: Json = False,
) -> None:
    """Fire a one-shot now, and print what it wrote.

    While it is held, it exits 75.
    """
    from cli.reports.one_shots import print_firing
    from policy_service.api.one_shots import OneShotName
    from policy_service.features.schedules.firing import lock_by_hand
    from policy_service.workflows.jobs import run_one_shot

    api = LOCAL.connect()
    order = api.one_shots.order(OneShotName(name=name))
    with lock_by_hand(api.workspace.home, name) as job_lock:
        if not as_json:
            complain("note", f"firing {name} with {order.model}; its output follows when it ends")
        firing = job_lock.fire(partial(run_one_shot, order))
        output = job_lock.record.output()
    if as_json:
        print_json(firing)
    else:
        print_firing(firing, *output)
    raise typer.Exit(_EXIT_CODES.get(firing.outcome, 1))
