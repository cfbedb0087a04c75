"""Options that mean the same in every command."""

from pathlib import Path
from typing import Annotated, Literal, TypeVar

import typer

from cli.completion import policy_repo_names
from harness_policy.errors import UsageError

_Format = TypeVar("_Format", bound=str)

FiresPerDay = Annotated[
    float | None, typer.Option(metavar="N", min=0, help="Fail a rule that fires more often.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
PolicyRepo = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="Which [policy_repo.NAME], if there are several.",
        autocompletion=policy_repo_names,
    ),
]
Since = Annotated[
    str,
    typer.Option(
        metavar="30d|TIME|all", help="Start this long before --until, at this time, or at the first event."
    ),
]
Until = Annotated[
    str | None,
    typer.Option(metavar="TIME|now", help="End at this time (UTC by default), not at the newest event."),
]
Snapshot = Annotated[
    Path | None,
    typer.Option("--journal", metavar="FILE", help="Read this Parquet snapshot in place of the store."),
]
Server = Annotated[
    str | None,
    typer.Option("--server", metavar="URL", help="Ask the service at this address, not this machine's."),
]
TokenFile = Annotated[
    Path | None,
    typer.Option(
        "--token-file", metavar="FILE", help="Read the token for --server here, not in HARNESS_POLICY_TOKEN."
    ),
]


def chosen_format(given: _Format | None, as_json: bool) -> _Format | Literal["json"] | None:
    """`--json` is `--format json`."""
    if as_json and given not in (None, "json"):
        raise UsageError(f"--json and --format {given} ask for different reports; give one")
    return "json" if as_json else given
