"""`harness rules new`, `test` and `review`."""

import os
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from cli.completion import rule_names
from cli.failures import reporting_failures
from cli.options import (
    LOCAL,
    CommandGroup,
    FiresPerDay,
    Json,
    Server,
    Since,
    Snapshot,
    Until,
    checked,
    chosen_format,
    showing,
)
from cli.output import complain, print_json, print_result
from cli.rule_arguments import folder_for_new_rules, names_and_files
from harness_policy.errors import RefusedError, UsageError

if TYPE_CHECKING:
    from backtest.review.results import Review
    from policy_service.workflows.review.job import CommentPlace

app = CommandGroup()
_Format = Literal["table", "json", "markdown"]


@app.command()
def new(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Lower-case letters, digits and hyphens.")],
    copy_of: Annotated[
        str | None,
        typer.Option(
            "--from", metavar="NAME|FILE", help="Copy this rule and its tests.", autocompletion=rule_names
        ),
    ] = None,
    folder: Annotated[
        str | None,
        typer.Option(
            "--dir",
            metavar="DIR",
            help="Where rules/ and tests/ are. By default beside ./rules, or else beside policy.toml.",
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Write a working rule and its tests, to start from."""
    from backtest.testing.files import read_with_tests
    from cli.reports.testing import print_new_rule
    from policy_service.api.authoring import NewRuleRequest

    request = NewRuleRequest(name=name, folder=folder or folder_for_new_rules())
    if copy_of is not None:
        names, originals = names_and_files([copy_of], read_with_tests)
        if len(originals) > 1:
            raise UsageError(f"--from takes one rule, and {copy_of} holds {len(originals)}")
        request.copy_of = originals[0] if originals else names[0]
    result = LOCAL.connect().authoring.new(request)
    files = [file for file in (result.tests, result.rule) if file]
    for file in reversed(files):
        if os.path.lexists(file.path):
            raise RefusedError(f"{file.path} exists already; edit it, or choose another name")
    for file in files:
        _write(Path(file.path), file.text, "x")
    print_result(result, as_json, print_new_rule)


@app.command()
def test(
    paths: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAME|FILE|FOLDER]...",
            help="Rules or their test files; by default those in ./rules, or else every loaded rule.",
            autocompletion=rule_names,
        ),
    ] = None,
    event: Annotated[
        str | None,
        typer.Option(
            "--capture",
            metavar="EVENT_ID|FIRE_ID",
            help="Add a case from real history to one rule's tests, with identifiers replaced.",
        ),
    ] = None,
    commands: Annotated[
        bool, typer.Option("--commands", help="For --capture: keep the command text.")
    ] = False,
    as_json: Json = False,
    snapshot: Snapshot = None,
) -> None:
    """Run the tests of rules.

    A test is a timeline of events, each marked as firing or not.
    """
    from backtest.testing.files import read_with_tests
    from cli.reports.testing import print_captured, print_report
    from policy_engine.rules.rule import as_fire_id
    from policy_service.features.authoring import CaptureRequest, RunTestsRequest

    if snapshot and event is None:
        raise UsageError("tests read no journal; --journal goes with --capture")
    if not paths and event and (fire := as_fire_id(event)):
        paths = [fire.rule]
    names, files = names_and_files(paths, read_with_tests)
    authoring = LOCAL.connect(snapshot).authoring
    if event is not None:
        captured = authoring.capture(
            CaptureRequest(names=names, files=files, event=event, commands=showing(commands))
        )
        _write(Path(captured.tests_path), captured.addition, "a")
        print_result(captured, as_json, print_captured)
        return
    result = authoring.test(RunTestsRequest(names=names, files=files))
    print_result(result, as_json, print_report)
    if not result.ok:
        raise typer.Exit(1)


def _write(path: Path, text: str, mode: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        newline = "\r\n" if path.is_file() and b"\r\n" in path.read_bytes() else "\n"
        with path.open(mode, encoding="utf-8", newline=newline) as file:
            file.write(text)
    except OSError as error:
        raise RefusedError(f"cannot write {path}: {error.strerror}") from None


@app.command()
def review(
    base: Annotated[
        str, typer.Option(metavar="REF", help="The branch or commit that the change will be merged into.")
    ],
    folder: Annotated[
        str | None, typer.Option(metavar="PATH", help="Where a project keeps its rules, from its top folder.")
    ] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(
            metavar="REPO", help="Replay only this repo's events; * is any text. Repeat it for more."
        ),
    ] = None,
    snapshot: Annotated[
        Path | None,
        typer.Option("--journal", metavar="FILE", help="The Parquet snapshot to backtest the change on."),
    ] = None,
    server: Server = LOCAL,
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
    from cli.reports.review import starting_no_command
    from policy_engine.rules.source import Scope, repo_patterns
    from policy_service.api.authoring import ReviewRequest
    from policy_service.config.remotes import folder_in_repo
    from policy_service.workflows.review.checkout import read_change
    from policy_service.workflows.review.job import CommentPlace, running_forge

    if not comment and any((forge, api_url, repo, pull, forge_token_file)):
        raise UsageError("--forge, --api-url, --repo, --pull and --forge-token-file go with --comment")
    within = checked("--folder", folder_in_repo, folder) if folder else ""
    scope = Scope(source="review", only=checked("--only", repo_patterns, only)) if only else None
    in_job, report = running_forge(os.environ) is not None, chosen_format(report, as_json)
    with starting_no_command(report == "json") if in_job else nullcontext():
        place = None
        if comment:
            place = CommentPlace.find(
                os.environ, kind=forge, api_url=api_url, repo=repo, number=pull, token_file=forge_token_file
            )
        api = server.connect(snapshot)
        result = api.authoring.review(
            ReviewRequest(
                change=read_change(Path.cwd(), base, api.workspace.home, within, scope),
                with_history=snapshot is not None or server.url is not None,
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
    from cli.reports.review import annotations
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
