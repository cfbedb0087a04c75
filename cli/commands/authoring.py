"""`harness rules new` and `harness rules test`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from aggregates.errors import RefusedError, UsageError
from cli.options import Json, Snapshot
from cli.output import print_json

app = typer.Typer()


@app.command()
def new(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Lower-case letters, digits and hyphens.")],
    copy_of: Annotated[
        str | None, typer.Option("--from", metavar="RULE", help="Copy this loaded rule and its tests.")
    ] = None,
    folder: Annotated[
        str | None,
        typer.Option(
            "--dir",
            metavar="FOLDER",
            help="Where rules/ and tests/ are. By default here if ./rules exists, else beside policy.toml.",
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Write a working rule and its tests, to start from."""
    from cli.reports.testing import print_new_rule
    from policy_service.api.authoring import NewRuleRequest
    from policy_service.api.connect import connect

    request = NewRuleRequest(name=name, copy_of=copy_of, folder=folder or _rules_here())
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
            help="Rules or their test files; by default ./rules if it exists, else every loaded rule.",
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
    """Run rules' tests: timelines of events, each marked as firing or not."""
    from backtest.testing.files import read_with_tests
    from cli.reports.testing import print_captured, print_report
    from policy_service.api.authoring import CaptureRequest, RunTestsRequest
    from policy_service.api.connect import connect

    if snapshot and event is None:
        raise UsageError("tests read no journal; --journal goes with --capture")
    names, files = [], []
    for argument in paths or filter(None, [_rules_here()]):
        if os.sep in argument or argument.endswith(".toml") or os.path.lexists(argument):
            files += read_with_tests(Path(argument))
        else:
            names.append(argument)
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


def _rules_here() -> str | None:
    return "rules" if Path("rules").is_dir() else None


def _write(path: Path, text: str, mode: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open(mode, encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise RefusedError(f"cannot write {path}: {error.strerror}") from None
