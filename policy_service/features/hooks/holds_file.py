"""Keeping the file that `runtime.last_holds` reads equal to the holds that stand."""

import json
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from fleet_memory.derive.lookups import subagents_of
from harness_policy.errors import RefusedError
from harness_policy.files import replace_file
from harness_policy.store.sql import Database, run, transaction
from harness_policy.times import DAY, to_micros
from policy_engine.live.holds import StandingHold, count_open_holds, late_stops
from policy_service.features.hooks.answers import refusal
from policy_service.features.hooks.restraint import held_project
from policy_service.runtime.last_holds import FILE_NAME, KnownHold
from policy_service.runtime.policy import holds_in_force
from policy_service.runtime.workspace import Workspace

_lock = threading.Lock()
"""So that an older state never overwrites a newer one."""

_RUNS = """SELECT harness, run, list(DISTINCT "session"), min(at_us), bool_or(type = 'closed') FROM journal
            WHERE time_us > $recent AND kind = 'run_event'
                AND harness IN (SELECT unnest($harnesses::JSON::VARCHAR[]))
            GROUP BY harness, run"""


def write_holds_file(workspace: Workspace) -> None:
    """With no hold there is no file, which costs a hook least and can be done on a full disk."""
    path = workspace.home.state_folder / FILE_NAME
    with _lock:
        before = path.read_bytes() if path.exists() else b""
        with workspace.reading("operator") as db, transaction(db):
            stands = count_open_holds(db)
            holds = [hold for hold in holds_in_force(workspace, db) if not hold.machine] if stands else []
            described = list(_describe(db, holds, workspace.now(), before)) if holds else []
        if not described:
            path.unlink(missing_ok=True)
            return
        enforce, config_file = workspace.config.memory.rules.enforce, str(workspace.home.config_file)
        lists = {"config_file": config_file, "enforce": enforce, "mandated": workspace.config.mandated}
        content = json.dumps({**lists, "holds": described}).encode()
        if content != before:
            replace_file(path, content)


def note_holds_changed(workspace: Workspace) -> None:
    """After a commit, which a failure here must not seem to undo. The service's job tries again."""
    with suppress(RefusedError, OSError):
        write_holds_file(workspace)


def _describe(db: Database, holds: list[StandingHold], now: int, before: bytes) -> Iterator[KnownHold]:
    """It runs under the write lock, so only a hold that the file `before` lacks costs queries of its own."""
    projects = {}
    with suppress(ValueError):
        projects = {each["hold"]["fire_id"]: each["project"] for each in json.loads(before)["holds"]}
    came_late = late_stops(db)
    subagents, runs = subagents_of(db, [hold.session for hold in holds]), defaultdict(list)
    harnesses = json.dumps([hold.harness for hold in holds if hold.scope == "harness"])
    for harness, *rest in run(db, _RUNS, {"recent": now - DAY, "harnesses": harnesses}).fetchall():
        runs[harness].append(rest)
    for hold in holds:
        members, under_way = set(), set()
        for name, sessions, began, closed in runs[hold.harness] if hold.scope == "harness" else ():
            members.update(sessions)
            if began <= to_micros(hold.since) and not closed:
                under_way.update([name, *sessions])
        yield KnownHold(
            hold=hold.model_dump(mode="json"),
            answer=refusal(hold).model_dump(),
            sessions=sorted({hold.session, *subagents.get(hold.session, ())} - {""}),
            stops=hold.level.stops and hold.fire_id not in came_late,
            members=sorted(members - {""}),
            under_way=sorted(under_way - {""}),
            project=projects.get(hold.fire_id)
            or (held_project(db, hold) if hold.scope == "harness" else ("", [])),
        )
