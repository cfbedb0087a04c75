"""`harness init`, `harness policy init` and `harness policy sync`."""

from pathlib import Path
from typing import Annotated

import typer

from cli.completion import policy_repo_names
from cli.options import Json
from cli.output import print_json

app = typer.Typer()
repo_commands = typer.Typer(help="Keep rules in a git repository that a team reviews.", no_args_is_help=True)
app.add_typer(repo_commands, name="policy")


@app.command("init")
def first_config(as_json: Json = False) -> None:
    """Write a commented first policy.toml.

    It names the transcripts that are found, and never overwrites.
    """
    from cli.reports.policy import print_first_config
    from policy_service.config.home import Home
    from policy_service.workflows.init import write_first_config

    (print_json if as_json else print_first_config)(write_first_config(Home.of_user()))


@repo_commands.command("init")
def new_repo(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    as_json: Json = False,
) -> None:
    """Make a policy repo.

    That is a git repository with an example rule, its tests, and workflows for review.
    """
    from cli.reports.policy import print_new_repo
    from policy_service.config.home import Home
    from policy_service.workflows.init import create_policy_repo

    result = create_policy_repo(folder)
    if as_json:
        print_json(result)
    else:
        print_new_repo(result, Home.of_user().config_file)


@repo_commands.command("sync")
def sync_repos(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="[NAME]",
            help="Which policy repo; by default, each one.",
            autocompletion=policy_repo_names,
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Fetch the policy repos, and load the rules at their branches' tips."""
    from cli.reports.policy import print_sync
    from policy_service.config.home import Home
    from policy_service.runtime.workspace import Workspace
    from policy_service.workflows.sync import sync

    result = sync(Workspace(Home.of_user()), name)
    (print_json if as_json else print_sync)(result)
    if not result.ok:
        raise typer.Exit(1)
