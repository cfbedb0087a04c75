"""Getting events into the journal."""

import os
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from pydantic import Field

from aggregates.admission import admitting
from fleet_memory.derive.update import update_derived
from fleet_memory.ingest.discover import standard_folders
from fleet_memory.ingest.run import IngestOptions, Stage, ingest
from fleet_memory.ingest.tally import MAX_NAMED_PROBLEMS, Problem, Tally
from harness_policy.errors import RefusedError
from harness_policy.models import Model
from harness_policy.times import format_duration, to_datetime
from policy_service.api.operation import DeniedError, operation
from policy_service.features.doctor.activity import expiring, setting_that_keeps
from policy_service.runtime.workspace import Workspace

MAX_SENT_LINES = 10_000


class IngestRequest(Model):
    paths: list[str] = Field(default_factory=list)
    """Files, folders, or `-` for standard input. With none: the configured sources, else the agents' own."""
    standard_folders: list[str] = Field(default_factory=list)
    """Where the agents' own are, if the caller's environment is not this process's."""


class IngestProgress(Model):
    stage: Stage
    bytes_done: int
    bytes_total: int


class IngestCounts(Model):
    """Source events only: what is derived from them is not counted."""

    admitted: int
    duplicates: int
    rejected: int


class IngestProblem(Model):
    file: str
    line: int | None
    cause: str


class IngestFiles(Model):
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

    @property
    def counts(self) -> IngestCounts:
        return IngestCounts(admitted=self.admitted, duplicates=self.duplicates, rejected=self.rejected)


class SendRequest(Model):
    lines: str
    """Native events, as JSON Lines."""


class SendProblem(Model):
    line: int
    cause: str


class SendResult(IngestCounts):
    problems: list[SendProblem]
    """The first few of the rejected lines."""


@dataclass(frozen=True)
class EventService:
    workspace: Workspace

    @operation("EventService", "Ingest", "owner")
    def ingest(
        self, request: IngestRequest, on_progress: Callable[[IngestProgress], None] | None = None
    ) -> IngestResult:
        """Import events and transcripts as history. Bad lines and files are reported in the result."""

        def report(stage: Stage, done: int, total: int) -> None:
            if on_progress:
                on_progress(IngestProgress(stage=stage, bytes_done=done, bytes_total=total))

        config = self.workspace.config
        usual = [*map(str, config.sources.follow or request.standard_folders or standard_folders())]
        paths = request.paths or [path for path in usual if Path(path).exists()]
        retention = config.memory.rules.journal_retention
        with self.workspace.writing() as db:
            tally = ingest(
                db, paths, IngestOptions(config.source_settings, self.workspace.now(), retention, report)
            )
            result = result_of(tally, request.paths or usual)
            result.retention = format_duration(retention) if retention else ""
            if retention and result.past_retention:
                now = self.workspace.now()
                result.keeping_setting = setting_that_keeps(expiring(db, retention, now)[1], now)
        return result

    @operation("EventService", "Send", "ingest")
    def send(self, request: SendRequest) -> SendResult:
        """Admit events, and answer once they are durable. While the service runs, fresh ones are live."""
        from fleet_memory.ingest.native.sent import admit_sent, read_sent

        workspace = self.workspace
        if request.lines.removesuffix("\n").count("\n") >= MAX_SENT_LINES:
            raise RefusedError(f"send at most {MAX_SENT_LINES:,} lines at a time, or use `harness ingest`")
        events, problems = read_sent(workspace.writing, request.lines, workspace.now())
        if workspace.caller and workspace.caller.harnesses is not None:
            _check_own(events, workspace.caller.harnesses)
        batch = list(events.values())
        if not batch:
            admitted = 0
        elif workspace.service:
            admitted = workspace.service.intake.admit(batch)
        else:
            with workspace.writing() as db:
                with admitting(db):
                    [admitted] = admit_sent(db, [batch])
                update_derived(db, workspace.config.source_settings, workspace.now())
        named = sorted(problems.items())[:MAX_NAMED_PROBLEMS]
        return SendResult(
            admitted=admitted,
            duplicates=len(batch) - admitted,
            rejected=len(problems),
            problems=[SendProblem(line=line, cause=cause) for line, cause in named],
        )


def _check_own(events: Mapping[int, Mapping[str, Any]], harnesses: Collection[str]) -> None:
    """Events in another's run or session could have that one stopped."""
    for line, event in events.items():
        harness = event.get("harness", "")
        is_own = all(event[key].rpartition("#")[0] == harness for key in ("run", "session") if event.get(key))
        if event["kind"] != "run_event" or harness not in harnesses or not is_own:
            raise DeniedError(
                f"line {line}: this token may send only run events whose harness is one of "
                f"{', '.join(harnesses)}, with runs and sessions named <harness>#<id>; nothing was admitted"
            )


def result_of(tally: Tally, looked_in: list[str]) -> IngestResult:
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
        past_retention=max(tally.past_retention, 0),
        recovering=tally.recovering,
        pruned_before=to_datetime(tally.pruned_before) if tally.pruned_before else None,
    )


def _problem(problem: Problem) -> IngestProblem:
    return IngestProblem(file=shown_path(problem.file), line=problem.line or None, cause=problem.cause)


def _contents(tally: Tally) -> IngestContents | None:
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
