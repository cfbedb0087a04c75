"""`harness rules new` and `harness rules test`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from cli.completion import rule_names
from cli.options import Json, Snapshot
from cli.output import print_json
from cli.rule_arguments import folder_for_new_rules, names_and_files
from harness_policy.errors import RefusedError, UsageError

app = typer.Typer()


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
    from policy_service.rpc.connect import connect

    request = NewRuleRequest(name=name, folder=folder or folder_for_new_rules())
    if copy_of is not None:
        names, originals = names_and_files([copy_of], read_with_tests)
        if len(originals) > 1:
            raise UsageError(f"--from takes one rule, and {copy_of} holds {len(originals)}")
        request.copy_of = originals[0] if originals else names[0]
    result = connect().authoring.new(request)
    files = [file for file in (result.tests, result.rule) if file]
    for file in reversed(files):
        if os.path.lexists(file.path):
            raise RefusedError(f"{file.path} exists already; edit it, or choose another name")
    for file in files:
        _write(Path(file.path), file.text, "x")
    (print_json if as_json else print_new_rule)(result)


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
    from policy_service.rpc.connect import connect

    if snapshot and event is None:
        raise UsageError("tests read no journal; --journal goes with --capture")
    if not paths and event and (fire := as_fire_id(event)):
        paths = [fire.rule]
    names, files = names_and_files(paths, read_with_tests)
    authoring = connect(snapshot=snapshot).authoring
    if event is not None:
        captured = authoring.capture(CaptureRequest(names=names, files=files, event=event))
        _write(Path(captured.tests_path), captured.addition, "a")
        (print_json if as_json else print_captured)(captured)
        return
    result = authoring.test(RunTestsRequest(names=names, files=files))
    (print_json if as_json else print_report)(result)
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
