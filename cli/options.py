"""Options that mean the same in every command."""

from pathlib import Path
from typing import Annotated

import typer

FiresPerDay = Annotated[
    float | None, typer.Option(metavar="N", min=0, help="Fail a rule that fires more often.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Since = Annotated[
    str,
    typer.Option(
        metavar="30d|TIME|all", help="Start this long before --until, at this time, or at the first event."
    ),
]
Until = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="End at this time (UTC by default), not at the newest event."),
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
