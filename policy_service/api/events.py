"""Getting events into the journal, and out of it."""

from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import Field

from aggregates.command_text import readable_journal
from aggregates.journal import count_rows, extent, last_tick, native_events
from aggregates.schema import ENTRY_KEYS, FIELDS
from fleet_memory.ingest.discover import standard_folders
from fleet_memory.ingest.tally import MAX_NAMED_PROBLEMS, Stage
from harness_policy.errors import RefusedError, UsageError, did_you_mean
from harness_policy.models import Model
from harness_policy.store.snapshot import write_snapshot
from harness_policy.store.sql import transaction
from harness_policy.times import format_duration
from policy_service.api.operation import DeniedError, OperationGroup, operation
from policy_service.features.ingest import IngestCounts, IngestResult, result_of
from policy_service.runtime.period import stored_span
from policy_service.runtime.workspace import ShowingRequest

MAX_SENT_LINES = 10_000


class IngestRequest(Model):
    """What to import as history."""

    paths: list[str] = Field(default_factory=list)
    """Files, folders, or `-` for standard input. With none: the configured sources, else the agents' own."""
    standard_folders: list[str] = Field(default_factory=list)
    """Where the agents' own are, if the caller's environment is not this process's."""


class IngestProgress(Model):
    """How far an ingest has come."""

    stage: Stage
    bytes_done: int
    bytes_total: int


class SendRequest(Model):
    """Events to admit."""

    lines: str
    """Native events, as JSON Lines."""


class SendProblem(Model):
    """A sent line that was rejected, and why."""

    line: int
    cause: str


class SendResult(IngestCounts):
    """What became of the lines that were sent."""

    problems: list[SendProblem]
    """The first few of the rejected lines."""


class EventsRequest(ShowingRequest):
    """Which of the journal's events to list."""

    since: str = "all"
    until: str | None = None
    type: str | None = None
    run: str | None = None
    action: str | None = None
    result: str | None = None
    flag: str | None = None


class EventPage(Model):
    """One part of a listing of events."""

    events: list[dict[str, Any]]
    """In the native format."""


class ExportRequest(ShowingRequest):
    """Where to write a snapshot."""

    path: Path


class Export(Model):
    """A snapshot that was written."""

    path: Path
    rows: int


class EventService(OperationGroup):
    """The operations under `Api.events`."""

    @operation("EventService", "Ingest", "owner")
    def ingest(
        self, request: IngestRequest, on_progress: Callable[[IngestProgress], None] | None = None
    ) -> IngestResult:
        """Import events and transcripts as history. Bad lines and files are reported in the result."""
        from fleet_memory.ingest.run import IngestOptions, ingest
        from policy_service.features.doctor.activity import expiring, setting_that_keeps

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
        from aggregates.admission import admitting
        from fleet_memory.derive.update import update_derived
        from fleet_memory.ingest.native.sent import admit_sent, read_sent

        workspace = self.workspace
        if request.lines.removesuffix("\n").count("\n") >= MAX_SENT_LINES:
            raise RefusedError(f"send at most {MAX_SENT_LINES:,} lines at a time, or use `harness ingest`")
        events, problems = read_sent(
            workspace.writing, request.lines, workspace.now(), workspace.config.sources.commands
        )
        if workspace.caller and workspace.caller.harnesses is not None:
            _check_own(events, workspace.caller.harnesses, workspace.config.server.members)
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

    @operation("EventService", "ListEvents", "read")
    def listing(self, request: EventsRequest) -> Iterator[EventPage]:
        equal = request.model_dump(exclude={"since", "until", "commands"}, exclude_none=True)
        for name, value in equal.items():
            if (known := FIELDS[ENTRY_KEYS.get(name, name)].values) and value not in known:
                hint = did_you_mean(value, known) or f"; choose from {', '.join(known)}"
                raise UsageError(f'"{value}" is no {name}{hint}')
        with self.workspace.reading(show=request.commands) as db:
            span = stored_span(db, request.since, request.until, self.workspace.now())
            for events in native_events(db, span, equal):
                yield EventPage.model_construct(events=events)

    @operation("EventService", "Export", "owner")
    def export(self, request: ExportRequest) -> Export:
        if request.path.suffix != ".parquet":
            raise UsageError(
                f"a snapshot is a Parquet file; name it {request.path.stem or 'journal'}.parquet"
            )
        if not request.path.parent.is_dir():
            raise RefusedError(f"the folder {request.path.parent} does not exist; create it first")
        with self.workspace.reading(show=request.commands) as db, transaction(db):
            write_snapshot(db, request.path, last_tick(db), readable_journal(db))
            return Export(path=request.path, rows=count_rows(db, span) if (span := extent(db)) else 0)


def _check_own(
    events: Mapping[int, Mapping[str, Any]], harnesses: Collection[str], members: Collection[str]
) -> None:
    """Events in another's run or session could have that one stopped."""
    for line, event in events.items():
        if "machine" in event or ("@" in event["id"] and event["id"].rpartition("@")[2] in members):
            raise DeniedError(
                f"line {line}: only a member speaks for a machine; leave out the field machine, and end "
                "no id in @ and a member's name; nothing was admitted"
            )
        harness = event.get("harness", "")
        is_own = all(event[key].rpartition("#")[0] == harness for key in ("run", "session") if event.get(key))
        if event["kind"] != "run_event" or harness not in harnesses or not is_own:
            raise DeniedError(
                f"line {line}: this token may send only run events whose harness is one of "
                f"{', '.join(harnesses)}, with runs and sessions named <harness>#<id>; nothing was admitted"
            )
