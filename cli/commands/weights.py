"""`harness memory weights refresh`."""

from typing import Annotated

import typer

from cli.options import Json, PolicyRepo
from cli.output import print_json
from harness_policy.errors import UsageError

app = typer.Typer(help="What each model's support for a fact weighs.", no_args_is_help=True)


@app.command()
def refresh(
    swe_bench: Annotated[
        str | None, typer.Option(metavar="URL|FILE", help="SWE-bench's leaderboards.json.")
    ] = None,
    aider_polyglot: Annotated[
        str | None, typer.Option(metavar="URL|FILE", help="Aider's polyglot_leaderboard.yml.")
    ] = None,
    policy_repo: PolicyRepo = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the changes, and open nothing.")] = False,
    as_json: Json = False,
) -> None:
    """Propose public rankings as weights.

    It opens a pull request in the policy repo, and applies nothing.
    """
    from cli.reports.weights import print_refresh
    from policy_service.rpc.connect import connect
    from policy_service.workflows.weights.refresh import refresh_weights

    given = {"swe-bench-verified": swe_bench, "aider-polyglot": aider_polyglot}
    if not (sources := {name: source for name, source in given.items() if source}):
        raise UsageError("give a ranking's URL or file with --swe-bench, --aider-polyglot or both")
    result = refresh_weights(connect(), sources, policy_repo, dry_run=dry_run)
    (print_json if as_json else print_refresh)(result)
