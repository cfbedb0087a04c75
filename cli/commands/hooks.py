"""`harness hooks install|uninstall` and `harness hook harness-notify`. The agents' hook is cli/hook.py."""

import sys
from typing import Annotated, Literal

import typer

from cli.options import Json
from cli.output import print_json
from fleet_memory.agents.table import AGENTS, agent_titles
from harness_policy.text import printable

app = typer.Typer()
settings_commands = typer.Typer(
    help=f"Let holds and stops reach {agent_titles('and')}.", no_args_is_help=True
)
hook_commands = typer.Typer(
    help=f"Answer a hook of {', '.join(agent.title for agent in AGENTS.values())} or Harness.\n\n"
    f"`hooks install` has an agent call `hook {'|'.join(AGENTS)} [--fail-closed]`."
)
app.add_typer(settings_commands, name="hooks")
app.add_typer(hook_commands, name="hook")

_Agent = Annotated[
    Literal[*AGENTS],  # type: ignore[valid-type]
    typer.Argument(metavar="AGENT", help=f"{' or '.join(AGENTS)}."),
]


@settings_commands.command("install")
def install(
    agent: _Agent,
    fail_closed: Annotated[
        bool, typer.Option("--fail-closed", help="Refuse all work while the service cannot be asked.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Add the hook to the agent's user settings.

    Everything else there is kept.
    """
    from policy_service.config.home import Home
    from policy_service.features.hooks.install import install_hook
    from policy_service.features.hooks.readiness import remaining_steps

    home = Home.of_user()
    change = install_hook(agent, home, fail_closed=fail_closed)
    if as_json:
        print_json(change)
        return
    print(f"{'Installed the hook' if change.changed else 'The hook is already'} in {printable(change.file)}")
    print(AGENTS[agent].after_install)
    if fail_closed:
        print("While the service is down, every prompt and tool call will be refused.")
    if steps := list(remaining_steps(home)):
        print("\nStill to do:", *(f"  - {printable(step)}" for step in steps), sep="\n")


@settings_commands.command("uninstall")
def uninstall(agent: _Agent, as_json: Json = False) -> None:
    """Take the hook out of the agent's user settings."""
    from policy_service.features.hooks.install import uninstall_hook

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
    from policy_service.rpc.connect import connect
    from policy_service.workflows.harness_notify import MAX_MESSAGE_BYTES, pass_on

    result = pass_on(connect(), sys.stdin.buffer.read(MAX_MESSAGE_BYTES + 1))
    if as_json:
        print_json(result)
