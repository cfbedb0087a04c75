"""Carrying out a stop that the fire log queued, and undoing it when its hold ends."""

import os
import signal
from contextlib import suppress
from typing import Literal, NamedTuple

import psutil

from aggregates.admission import admitting
from fleet_memory.derive.ledger import is_current_run, known_to_ledger
from harness_policy.store.sql import Database, scalar
from policy_engine.live.actions import note_pending_stop, stop_detail
from policy_engine.live.fire_log import LiveFire
from policy_service.config.tables import HARNESS_WORD
from policy_service.processes.run_files import RunFile, RunFiles
from policy_service.processes.tree import KILLED, end_tree, run_command, running_pid
from policy_service.runtime.policy import harness_holds
from policy_service.runtime.service import Service

BY_COMMAND = "stopped by stop_command"

_COMMAND_SECONDS = 60


class ActionResult(NamedTuple):
    """What came of one attempt at an action."""

    state: Literal["done", "dropped", "failed", "pending", "gathered"]
    """`pending` asks for another attempt; a `gathered` notification waits for its summary."""
    detail: str = ""


TARGET_GONE = ActionResult("dropped", "the run had ended")


def stop(service: Service, fire: LiveFire) -> ActionResult:
    files = RunFiles(service.home)
    with service.reading() as db:
        if fire.id not in {hold.fire_id for hold in service.writer.holds(db)}:
            return ActionResult("dropped", "the hold ended first")
        if fire.machine:
            return ActionResult("done", "left to its machine")
        if file := files.find(fire.run):
            return _stop_exec(files, file, fire.rule)
        if not fire.run or _has_closed(db, fire.run):
            return ActionResult("done", BY_COMMAND) if _was_commanded(db, fire) else TARGET_GONE
        if not known_to_ledger(db, fire.harness):
            return ActionResult("done", "left to the agent's hook")
        if not is_current_run(db, fire.harness, fire.run):
            return TARGET_GONE
    if not (command := service.config.supervisor.stop_command):
        return ActionResult("failed", "no supervisor.stop_command is set")
    with service.writing() as db, admitting(db):
        # Noted first: after a crash, the next attempt finds the run closed, and must know that we did that.
        if not note_pending_stop(db, fire.id, BY_COMMAND):
            return ActionResult("dropped", "the hold ended first")
    return _run("stop_command", command, fire) or ActionResult("done", BY_COMMAND)


def release(service: Service, fire: LiveFire) -> ActionResult:
    with service.reading() as db:
        if not _was_commanded(db, fire):
            return ActionResult("done", "nothing to start")
        if harness_holds(service.writer.holds(db), fire.harness):
            return ActionResult("pending", "another hold stands")
    if not (command := service.config.supervisor.start_command):
        return ActionResult("done", "no supervisor.start_command is set")
    return _run("start_command", command, fire) or ActionResult("done", "started by start_command")


def _stop_exec(files: RunFiles, file: RunFile, rule: str) -> ActionResult:
    if not file.is_running:
        return TARGET_GONE
    files.ask_to_stop(file.run, rule)
    with suppress(ProcessLookupError, psutil.NoSuchProcess):
        if supervisor := running_pid(file.supervisor):
            os.kill(supervisor, signal.SIGCONT)  # it may be suspended
        elif leader := running_pid(file.leader or ""):
            orphan = psutil.Process(leader)
            end_tree(leader, lambda: [orphan])
    return ActionResult("done", "stopped under harness exec")


def _has_closed(db: Database, run: str) -> bool:
    return bool(scalar(db, "SELECT count(*) FROM journal WHERE type = 'closed' AND run = $run", {"run": run}))


def _was_commanded(db: Database, fire: LiveFire) -> bool:
    """A command that had to be killed may have done its work first."""
    detail = stop_detail(db, fire.id)
    return detail == BY_COMMAND or detail.startswith(f"stop_command {KILLED}")


def _run(key: str, command: tuple[str, ...], fire: LiveFire) -> ActionResult | None:
    """None if it succeeded."""
    if fire.harness.startswith("-") or not fire.harness.isprintable():
        return ActionResult(
            "failed", f"{key} was not run, as the harness's name could be taken for an option"
        )
    words = [fire.harness if word == HARNESS_WORD else word for word in command]
    why = run_command(words, {"HARNESS_POLICY_FIRE_ID": fire.id}, _COMMAND_SECONDS)
    return ActionResult("pending", f"{key} {why}") if why else None
