"""`harness setup` and `harness service`."""

from typing import Annotated

import typer

from cli.options import CommandGroup, Json
from cli.output import complain, print_result, progress_bar

app = CommandGroup()
service_commands = CommandGroup(help="Run the service in the background.", no_args_is_help=True)
app.add_typer(service_commands, name="service")


@app.command()
def setup(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the steps, and change nothing.")] = False,
    undo: Annotated[
        bool, typer.Option("--undo", help="Remove the hooks and stop the service. The data is kept.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Import history, install hooks, and start the service.

    It ends with an `enforce` line for you to paste, and can be run again.
    """
    from cli.reports.setup import print_setup, print_undoing
    from policy_service.config.home import Home
    from policy_service.workflows.setup import run

    if undo:
        undone = run.undo(Home.of_user(), dry_run=dry_run)
        print_result(undone, as_json, print_undoing)
        errors = undone.errors
    else:
        with progress_bar() as on_progress:
            result = run.set_up(Home.of_user(), dry_run=dry_run, on_progress=on_progress)
        print_result(result, as_json, print_setup)
        errors = result.errors
    for error in errors:
        complain("error", error)
    raise typer.Exit(1 if errors else 0)


def _act(action: str, as_json: bool) -> bool:
    """Gives whether the service runs."""
    from cli.reports.setup import print_service
    from policy_service.config.home import Home
    from policy_service.workflows import service

    result: service.ServiceStatus = getattr(service, action)(Home.of_user())
    print_result(result, as_json, print_service, action)
    return result.running


@service_commands.command()
def start(as_json: Json = False) -> None:
    """Start the service, unless it runs."""
    _act("start", as_json)


@service_commands.command()
def stop(as_json: Json = False) -> None:
    """Stop the service.

    The next hook starts it again, unless [service] has on_demand = false.
    """
    _act("stop", as_json)


@service_commands.command()
def status(as_json: Json = False) -> None:
    """Say whether the service runs, and exit 1 if not."""
    raise typer.Exit(0 if _act("status", as_json) else 1)


@service_commands.command()
def install(as_json: Json = False) -> None:
    """Have systemd or launchd run the service from each login."""
    _act("install", as_json)


@service_commands.command()
def uninstall(as_json: Json = False) -> None:
    """Unload and remove what `service install` wrote."""
    _act("uninstall", as_json)
