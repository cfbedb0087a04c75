"""Starting and closing the runs of `harness exec`."""

import msgspec

from aggregates.admission import admitting
from aggregates.schema import FIELDS
from fleet_memory.derive.admit import admit_native
from fleet_memory.derive.update import update_derived
from harness_policy.errors import UsageError
from harness_policy.models import Model
from harness_policy.store.sql import Database, stage
from harness_policy.text import clipped, printable, shell_word
from policy_engine.live.holds import StandingHold, count_open_holds
from policy_service.api.operation import DeniedError, OperationGroup, operation
from policy_service.processes.run_files import Ending, RunFile, RunFiles, Trigger
from policy_service.runtime.policy import harness_holds, holds_in_force
from policy_service.runtime.workspace import Workspace

MAX_NAME_BYTES = 256


class GateRequest(Model):
    """The harness that wants to start a run."""

    harness: str


class OpenRequest(Model):
    """A run that is about to start."""

    harness: str
    run: str
    trigger: Trigger = "exec"


class Gate(Model):
    """Whether a harness is held, and by what."""

    harness: str
    held: bool
    holds: list[StandingHold]

    @property
    def refusal(self) -> str:
        lines = [
            f"{self.harness} is held by the rule {hold.rule}: {printable(hold.message)}"
            for hold in self.holds
        ]
        dashes = "-- " if self.harness.startswith("-") else ""
        remedy = f"to let it start again: harness-policy rules clear {dashes}{shell_word(self.harness)}"
        return "\n".join([*lines, remedy])


class Settled(Model):
    """How many finished runs were closed in the journal."""

    closed: int


def check_name(harness: str) -> None:
    if not harness.strip() or not harness.isprintable() or len(harness.encode()) > MAX_NAME_BYTES:
        raise UsageError(
            f'"{clipped(harness, 60)}" cannot name a harness; use 1 to {MAX_NAME_BYTES} printable bytes'
        )


class RunService(OperationGroup):
    """The operations under `Api.runs`."""

    @operation("EventService", "Gate", "gate")
    def gate(self, request: GateRequest) -> Gate:
        """Whether the harness may start a run."""
        check_name(request.harness)
        caller = self.workspace.caller
        if caller and caller.harnesses is not None and request.harness not in caller.harnesses:
            raise DeniedError(f"this token may ask only about {', '.join(caller.harnesses)}")
        if not self.workspace.config.memory.rules.enforce:
            return _gate(request.harness, [])  # without waiting for the store
        with self.workspace.reading() as db:
            return _gate(request.harness, holds_on(self.workspace, db, request.harness))

    @operation("EventService", "OpenRun", "agent")
    def open(self, request: OpenRequest) -> Gate:
        """Journal the run's start unless the harness is held, with no event between the check and that."""
        harness, run = request.harness, request.run
        check_name(harness)
        if not run.startswith(harness + "#") or not run.isprintable() or len(run) > len(harness) + 64:
            raise UsageError(f"the id of a run is {harness}# and up to 63 printable characters")
        with self.workspace.writing() as db:
            close_finished_runs(self.workspace, db)  # an earlier run's close may be what holds this one
            with admitting(db):
                if not (holds := holds_on(self.workspace, db, harness)):
                    admit_run_events(
                        db, [run_event("opened", harness, run, self.workspace.now(), request.trigger)]
                    )
        return _gate(harness, holds)

    @operation("EventService", "SettleRuns", "agent")
    def settle(self) -> Settled:
        """Journal the close of each run that its file shows to be over. Repeating this does no harm."""
        if not any(RunFiles(self.workspace.home).finished()):
            return Settled(closed=0)
        with self.workspace.writing() as db:
            closed = close_finished_runs(self.workspace, db)
            if not self.workspace.service:
                update_derived(db, self.workspace.config.source_settings, self.workspace.now())
        return Settled(closed=closed)


def _gate(harness: str, holds: list[StandingHold]) -> Gate:
    return Gate(harness=harness, held=bool(holds), holds=holds)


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
    return harness_holds(holds_in_force(workspace, db), harness)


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
