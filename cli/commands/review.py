"""`harness rules review`."""

import os
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from cli.failures import reporting_failures
from cli.options import FiresPerDay, Json, Server, Since, TokenFile, Until, chosen_format
from cli.output import complain, print_json
from harness_policy.errors import UsageError

if TYPE_CHECKING:
    from backtest.review.results import Review
    from policy_service.workflows.review.job import CommentPlace

app = typer.Typer()

_Format = Literal["table", "json", "markdown"]


@app.command()
def review(
    base: Annotated[
        str, typer.Option(metavar="REF", help="The branch or commit that the change will be merged into.")
    ],
    snapshot: Annotated[
        Path | None,
        typer.Option("--journal", metavar="FILE", help="The Parquet snapshot to backtest the change on."),
    ] = None,
    server: Server = None,
    token_file: TokenFile = None,
    since: Since = "30d",
    until: Until = None,
    max_fires_per_day: FiresPerDay = None,
    allow_unverified: Annotated[
        bool, typer.Option("--allow-unverified", help="Pass a changed rule that has no tests or no replay.")
    ] = False,
    private: Annotated[
        bool, typer.Option("--private", help="Show the fleet's repos, branches and paths.")
    ] = False,
    report: Annotated[_Format | None, typer.Option("--format", help="markdown is the comment.")] = None,
    as_json: Json = False,
    comment: Annotated[
        bool,
        typer.Option(
            "--comment", help="Keep one comment on the pull request up to date. Actions needs no more."
        ),
    ] = False,
    forge: Annotated[
        Literal["github", "gitea"] | None, typer.Option(help="For --comment: the kind of forge.")
    ] = None,
    api_url: Annotated[
        str | None, typer.Option(metavar="URL", help="For --comment: the root of its API.")
    ] = None,
    repo: Annotated[
        str | None, typer.Option(metavar="OWNER/NAME", help="For --comment: the policy repo.")
    ] = None,
    pull: Annotated[
        int | None, typer.Option(metavar="NUMBER", min=1, help="For --comment: the pull request.")
    ] = None,
    forge_token_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="For --comment: a file with its token.")
    ] = None,
) -> None:
    """Check a change to a policy repo, here or in CI.

    It lints and tests every rule, and backtests what changed since the base.
    """
    from cli.reports.workflow_commands import starting_no_command
    from policy_service.api.authoring import ReviewRequest
    from policy_service.rpc.connect import connect
    from policy_service.workflows.review.checkout import read_change
    from policy_service.workflows.review.job import CommentPlace, running_forge

    if not comment and any((forge, api_url, repo, pull, forge_token_file)):
        raise UsageError("--forge, --api-url, --repo, --pull and --forge-token-file go with --comment")
    in_job, report = running_forge(os.environ) is not None, chosen_format(report, as_json)
    with starting_no_command(report == "json") if in_job else nullcontext():
        place = None
        if comment:
            place = CommentPlace.find(
                os.environ, kind=forge, api_url=api_url, repo=repo, number=pull, token_file=forge_token_file
            )
        api = connect(snapshot=snapshot, server=server, token_file=token_file)
        result = api.authoring.review(
            ReviewRequest(
                change=read_change(Path.cwd(), base, api.workspace.home),
                with_history=snapshot is not None or server is not None,
                since=since,
                until=until,
                max_fires_per_day=max_fires_per_day,
                public=not private,
                allow_unverified=allow_unverified,
            )
        )
        _print(result, report)
    with reporting_failures():
        if in_job:
            _tell_job(result)
        if place:
            _comment(result, place)
    if not result.ok:
        raise typer.Exit(1)


def _print(result: "Review", report: _Format | None) -> None:
    from backtest.reports.review import render_review
    from cli.reports.review import print_review

    if report == "markdown":
        print(render_review(result), end="")
    else:
        (print_json if report == "json" else print_review)(result)


def _tell_job(result: "Review") -> None:
    """A runner reads commands from standard error too, which leaves standard output to the report."""
    from backtest.reports.review import render_review
    from cli.reports.workflow_commands import annotations
    from policy_service.workflows.review.job import add_to_summary

    for line in annotations(result.findings):
        print(line, file=sys.stderr)
    add_to_summary(os.environ, render_review(result))


def _comment(result: "Review", place: "CommentPlace") -> None:
    from backtest.reports.review import render_review

    if url := place.keep(render_review(result)):
        complain("comment", url)
    else:
        complain("warning", "no comment was written, since a fork's or Dependabot's token is read-only")
