"""Journalling the start and the end of the runs of `harness exec`."""

import msgspec

from aggregates.admission import admitting
from aggregates.schema import FIELDS
from fleet_memory.derive.admit import admit_native
from harness_policy.store.sql import Database, stage
from policy_engine.live.holds import StandingHold, count_open_holds, standing_holds
from policy_service.processes.run_files import Ending, RunFile, RunFiles
from policy_service.runtime.policy import harness_holds, running_rules
from policy_service.runtime.workspace import Workspace


def _events_of(file: RunFile, files: RunFiles, now: int) -> list[dict[str, object]]:
    """The start is there for a run that could not journal it in time."""
    if file.ending:
        ending = file.ending
    elif rule := files.stopped_by(file.run):
        ending = Ending(now, "cancelled", f"stopped by {rule}")
    else:
        ending = Ending(now, "interrupted", "exec was killed")
    closed_at = min(ending.at_us, now)
    return [
        run_event("opened", file.harness, file.run, min(file.at_us, closed_at), file.trigger),
        msgspec.structs.asdict(ending) | run_event("closed", file.harness, file.run, closed_at),
    ]


def run_event(event_type: str, harness: str, run: str, at: int, trigger: str = "") -> dict[str, object]:
    return {
        "id": f"exec:{event_type}:{run}",
        "kind": "run_event",
        "type": event_type,
        "at_us": at,
        "harness": harness,
        "run": run,
        "session": run,
        "trigger": trigger,
    }


def admit_run_events(db: Database, events: list[dict[str, object]]) -> None:
    blank = msgspec.structs.asdict(Ending(0, ""))
    rows = [blank | event | {"ordinal": ordinal} for ordinal, event in enumerate(events)]
    shape = {name: FIELDS[name].sql_type if name in FIELDS else "BIGINT" for name in rows[0]}
    stage(db, "exec_events", rows, shape)
    admit_native(db, "exec_events")


def holds_on(workspace: Workspace, db: Database, harness: str) -> list[StandingHold]:
    if not count_open_holds(db, harness):
        return []  # with the service down, this spares loading the rules
    return harness_holds(standing_holds(db, running_rules(workspace, db)), harness)


def close_finished_runs(workspace: Workspace, db: Database) -> int:
    files, now = RunFiles(workspace.home), workspace.now()
    finished = list(files.finished())
    started = [file for file in finished if file.leader or file.ending]
    if started:
        with admitting(db):
            admit_run_events(db, [event for file in started for event in _events_of(file, files, now)])
    for file in finished:
        files.forget(file.run)
    return len(started)
