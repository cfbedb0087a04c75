"""Operations that read the journal."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aggregates.journal import native_events
from aggregates.schema import ENTRY_KEYS, FIELDS
from harness_policy.errors import RefusedError, UsageError, did_you_mean
from harness_policy.models import Model
from harness_policy.store.snapshot import write_snapshot
from policy_service.api.operation import operation
from policy_service.runtime.period import stored_span
from policy_service.runtime.workspace import Workspace


class EventsRequest(Model):
    since: str = "all"
    until: str | None = None
    type: str | None = None
    run: str | None = None
    action: str | None = None
    result: str | None = None
    flag: str | None = None


class EventPage(Model):
    events: list[dict[str, Any]]
    """In the native format."""


class ExportRequest(Model):
    path: Path


class Export(Model):
    path: Path
    rows: int


@dataclass(frozen=True)
class JournalService:
    workspace: Workspace

    @operation("EventService", "ListEvents", "read")
    def events(self, request: EventsRequest) -> Iterator[EventPage]:
        equal = request.model_dump(exclude={"since", "until"}, exclude_none=True)
        for name, value in equal.items():
            if (known := FIELDS[ENTRY_KEYS.get(name, name)].values) and value not in known:
                hint = did_you_mean(value, known) or f"; choose from {', '.join(known)}"
                raise UsageError(f'"{value}" is no {name}{hint}')
        with self.workspace.reading() as db:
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
        with self.workspace.reading() as db:
            return Export(path=request.path, rows=write_snapshot(db, request.path))
