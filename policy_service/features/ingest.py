"""What an ingest reports, and the ingest that stands in for a service that is down."""

import os
from collections import Counter
from datetime import datetime
from pathlib import Path

from fleet_memory.ingest.tally import IngestTally, Problem
from harness_policy.models import Model
from harness_policy.times import to_datetime
from policy_service.runtime.workspace import Workspace


class IngestCounts(Model):
    """Source events only: what is derived from them is not counted."""

    admitted: int
    duplicates: int
    rejected: int


class IngestProblem(Model):
    """A file or a line, and what is wrong with it."""

    file: str
    line: int | None
    cause: str


class IngestFiles(Model):
    """How many files met each fate."""

    read: int
    unchanged: int
    passed_over: int
    refused: int
    read_again: int
    """Transcripts that were read from the top, since a setting or the readers have changed."""
    gone: int
    """Those that would have been, but are no longer there."""


class IngestContents(Model):
    """What was read, whether it was new or not."""

    sessions: int
    repos: list[str]
    since: datetime
    until: datetime
    actions: dict[str, int]
    """Tool calls by action, the commonest first."""
    unknown_verifies: int


class IngestResult(IngestCounts):
    """All that an ingest reports."""

    looked_in: list[str]
    files: IngestFiles
    contents: IngestContents | None
    problems: list[IngestProblem]
    """The first few of the rejected lines and refused files."""
    unfinished: list[IngestProblem]
    passed_over: list[IngestProblem]
    """The `.jsonl` files that gave nothing, apart from the agents' own side files."""
    remapped: int
    """Stored events whose repo a change of `[repos]` has changed."""
    twin_repos: dict[str, list[str]]
    """From a `local/<name>` key in the journal to the remote keys that end in that name."""
    odd_events: int
    """Valid native events with a value that no rule would expect."""
    first_oddity: IngestProblem | None
    unknown_keys: dict[str, int]
    unknown_line_types: dict[str, int]
    past_retention: int
    retention: str = ""
    keeping_setting: str = ""
    """The line of policy.toml that would keep the events past the retention."""
    recovering: bool
    """Whether transcripts were read again since the retention was raised over pruned history."""
    pruned_before: datetime | None
    """Unchanged transcripts may hold events from before this time that the service has deleted."""
    unpriced_models: list[str] = []
    """The models whose use `cost_cents` leaves out, since they have no price."""

    @property
    def counts(self) -> IngestCounts:
        return IngestCounts(admitted=self.admitted, duplicates=self.duplicates, rejected=self.rejected)


def result_of(tally: IngestTally, looked_in: list[str]) -> IngestResult:
    waiting = "the last line is half written; it waits for the next ingest"
    return IngestResult(
        admitted=tally.admitted,
        duplicates=tally.events - tally.admitted,
        rejected=tally.rejected,
        looked_in=[shown_path(path) for path in looked_in],
        files=IngestFiles(
            read=tally.files_read,
            unchanged=tally.files_unchanged,
            passed_over=tally.files_passed_over,
            refused=tally.files_refused,
            read_again=tally.files_read_again,
            gone=tally.files_gone,
        ),
        contents=_contents(tally),
        problems=[_problem(problem) for problem in tally.problems],
        unfinished=[_problem(Problem(file, line, waiting)) for file, line in tally.unfinished],
        passed_over=[_problem(problem) for problem in sorted(tally.missed)],
        remapped=tally.remapped,
        twin_repos=tally.twin_repos,
        odd_events=tally.odd_events,
        first_oddity=_problem(tally.first_oddity) if tally.first_oddity else None,
        unknown_keys=_ranked(tally.unknown_keys),
        unknown_line_types=_ranked(tally.unknown_line_types),
        unpriced_models=sorted(tally.unpriced_models),
        past_retention=max(tally.past_retention, 0),
        recovering=tally.recovering,
        pruned_before=to_datetime(tally.pruned_before) if tally.pruned_before else None,
    )


def _problem(problem: Problem) -> IngestProblem:
    return IngestProblem(file=shown_path(problem.file), line=problem.line or None, cause=problem.cause)


def _contents(tally: IngestTally) -> IngestContents | None:
    if tally.span is None:
        return None
    return IngestContents(
        sessions=len(tally.sessions),
        repos=sorted(tally.repos - {""}),
        since=to_datetime(tally.span[0]),
        until=to_datetime(tally.span[1]),
        actions=_ranked(tally.actions),
        unknown_verifies=tally.unknown_verifies,
    )


def _ranked(counts: Counter[str]) -> dict[str, int]:
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))


def shown_path(path: str) -> str:
    """A file's name may hold bytes that are no text."""
    return os.fsencode(path).decode(errors="backslashreplace")


def catch_up(workspace: Workspace) -> None:
    """With no service to follow the configured sources, import what is new in them."""
    from fleet_memory.ingest.run import IngestOptions, ingest

    if workspace.service or workspace.snapshot:
        return
    config = workspace.config
    if paths := [str(path) for path in config.sources.follow if Path(path).exists()]:
        retention = config.memory.rules.journal_retention
        with workspace.writing() as db:
            ingest(
                db, paths, IngestOptions(config.source_settings, workspace.now(), retention, lambda *_: None)
            )
