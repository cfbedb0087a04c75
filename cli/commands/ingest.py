"""`harness ingest`."""

import json
import sys
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from cli.options import LOCAL, CommandGroup, Json, Server
from cli.output import complain, print_json, progress_bar
from fleet_memory.agents.table import agent_titles
from harness_policy.text import counted, printable

if TYPE_CHECKING:
    from policy_service.features.ingest import IngestContents, IngestProblem, IngestResult

app = CommandGroup()

_NAMES_SHOWN = 5
_MONTH = timedelta(days=30)
"""What a backtest covers, unless it is told otherwise."""
_HANDED_OVER = "the service has started, and takes over; the counts are of what was left to read"
_RETUNED = "verify_commands or the readers have changed"


@app.command(
    help="Import your agents' transcripts, or event files.\n\n"
    "With --server, only files of native events are sent."
)
def ingest(
    paths: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[PATH]...",
            help="Files, folders, or - for standard input. "
            f"Without any: the configured sources, else the folders of {agent_titles('and')}.",
        ),
    ] = None,
    as_json: Json = False,
    server: Server = LOCAL,
) -> None:
    from policy_service.api.events import IngestRequest
    from policy_service.workflows.handover import ingest_giving_way
    from policy_service.workflows.send import send_files

    api = server.connect()
    if server.url is None:
        with progress_bar() as on_progress:
            request, warn = IngestRequest(paths=paths or []), partial(complain, "warning", _HANDED_OVER)
            result = ingest_giving_way(api, request, on_progress, warn)
    else:
        result = send_files(api, paths or [])
    if as_json:
        print_json(result.counts)
    else:
        print("\n".join(_summary(result)))
    sys.stdout.flush()
    for warning in _warnings(result):
        complain("warning", warning)
    for problem in result.problems:
        complain("error", _located(problem))
    failures = result.rejected + result.files.refused
    if unnamed := failures - len(result.problems):
        complain("error", f"and {unnamed:,} more")
    if not as_json and (result.contents or result.files.unchanged):
        is_old = result.recovering or (result.contents and result.contents.since < datetime.now(UTC) - _MONTH)
        print("\nNext: harness rules backtest" + (" --since all" if is_old else ""))
    if failures:
        raise typer.Exit(1)


def _summary(result: "IngestResult") -> Iterator[str]:
    files = result.files
    if not (files.read or files.unchanged or files.refused or result.remapped):
        yield "Found no transcripts or events in:"
        yield from (f"  {printable(path)}" for path in result.looked_in)
        yield "Name a file or folder with `harness ingest PATH`, or try `harness demo`."
        return
    left_out = _nonzero({"already known": result.duplicates, "rejected": result.rejected})
    yield f"Admitted {counted(result.admitted, 'event')}" + (f" ({left_out})." if left_out else ".")
    fates = {
        "read": files.read,
        "unchanged": files.unchanged,
        "passed over": files.passed_over,
        "refused": files.refused,
    }
    yield f"  Files     {_nonzero(fates) or 'none'}"
    if files.read_again:
        cause = "journal_retention was raised or removed" if result.recovering else _RETUNED
        yield f"  Updated   {counted(files.read_again, 'transcript')} read again, since {cause}"
    if files.unchanged and result.pruned_before:
        yield (
            f"  Pruned    events before {result.pruned_before:%Y-%m-%d}; to get them back, raise "
            f"journal_retention ({result.retention}), run `harness reload`, and ingest again"
        )
    if result.remapped:
        yield f"  Updated   the repo of {counted(result.remapped, 'stored event')}, since [repos] has changed"
    if result.contents:
        yield from _contents(result.contents)
    if skipped := result.unknown_line_types:
        yield f"  Skipped   {counted(sum(skipped.values()), 'line')} of unknown type: {_commonest(skipped)}"
    if unpriced := result.unpriced_models:
        yield f"  Unpriced  {printable(', '.join(unpriced))} (left out of cost_cents)"
    if result.twin_repos:
        yield "\nA repository seems to have two keys. To join them, add this to policy.toml and ingest again:"
        yield "  [repos]"
        for local, remotes in result.twin_repos.items():
            key, *values = (json.dumps(name, ensure_ascii=False) for name in (local, *remotes))
            yield printable(f"  {key} = {'  # or '.join(values)}")


def _contents(contents: "IngestContents") -> Iterator[str]:
    yield f"  Sessions  {contents.sessions:,}"
    if repos := contents.repos:
        more = f" and {len(repos) - _NAMES_SHOWN:,} more" if len(repos) > _NAMES_SHOWN else ""
        yield f"  Repos     {printable(', '.join(repos[:_NAMES_SHOWN]))}{more}"
    yield f"  Span      {contents.since:%Y-%m-%d %H:%M} to {contents.until:%Y-%m-%d %H:%M} UTC"
    if contents.actions:
        yield "  Calls     " + _nonzero({name or "without action": n for name, n in contents.actions.items()})
    if verifies := contents.actions.get("verify"):
        unknown = contents.unknown_verifies
        yield f"  Verify    {unknown:,} of {counted(verifies, 'result')} unknown ({unknown / verifies:.0%})"


def _warnings(result: "IngestResult") -> Iterator[str]:
    yield from map(_located, result.unfinished[:_NAMES_SHOWN])
    if len(result.unfinished) > _NAMES_SHOWN:
        yield f"and {counted(len(result.unfinished) - _NAMES_SHOWN, 'more half-written line')}"
    yield from (f"passed over {_located(problem)}" for problem in result.passed_over[:_NAMES_SHOWN])
    if len(result.passed_over) > _NAMES_SHOWN:
        yield f"passed over {counted(len(result.passed_over) - _NAMES_SHOWN, 'more .jsonl file')}"
    if result.files.gone and result.recovering:
        yield (
            f"{counted(result.files.gone, 'transcript')} read earlier cannot be found; "
            "their pruned events come back only if you ingest the files from their new place"
        )
    elif result.files.gone:
        yield (
            f"{_RETUNED}, but {counted(result.files.gone, 'transcript')} read earlier cannot be found; "
            "such events stay as they were classified, unless you ingest the files from their new place"
        )
    if result.first_oddity:
        yield (
            f"kept {counted(result.odd_events, 'event')} with a value that no rule would expect, "
            f"such as {_located(result.first_oddity)}"
        )
    if keys := result.unknown_keys:
        yield f"ignored {counted(len(keys), 'unknown key')}: {_commonest(keys)}"
    if result.past_retention:
        yield (
            f"admitted {counted(result.past_retention, 'event')} older than journal_retention "
            f"({result.retention}), which `harness serve` will delete; to prevent that, set "
            f"{result.keeping_setting} under [memory.rules] in policy.toml, then run `harness reload`"
        )


def _located(problem: "IngestProblem") -> str:
    return printable(f"{problem.file}{f':{problem.line}' if problem.line else ''}: {problem.cause}")


def _nonzero(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)


def _commonest(counts: dict[str, int]) -> str:
    names = [f'"{printable(name[:60])}" ({count:,})' for name, count in list(counts.items())[:_NAMES_SHOWN]]
    return ", ".join(names) + (f" and {len(counts) - len(names):,} more" if len(counts) > len(names) else "")
