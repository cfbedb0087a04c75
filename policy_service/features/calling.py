"""Which agent is calling. A token or the caller's place among processes decides, never what it says."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

import psutil

from fleet_memory.agents.model import latest_model
from fleet_memory.calls.places import Places
from fleet_memory.derive.lookups import sessions_since
from fleet_memory.ingest.editions import transcript_of
from harness_policy.errors import RefusedError
from harness_policy.models import Model
from harness_policy.store.sql import Database
from harness_policy.times import SECOND
from policy_service.processes.agent_process import program_of
from policy_service.processes.registry import lineage, session_of
from policy_service.processes.run_files import Role, RunFile, RunFiles, run_of_token
from policy_service.processes.tree import identify, running_pid
from policy_service.runtime.workspace import Workspace

_LATEST_RUN = """
    SELECT run, any_value(harness), bool_or(type = 'closed') FROM journal
    WHERE kind = 'run_event' AND run = (
        SELECT arg_max(run, (time_us, seq)) FROM journal WHERE kind = 'run_event' AND "session" = ?
    ) GROUP BY run"""
_REPOS = """
    SELECT DISTINCT repo FROM journal WHERE kind = 'run_event'
    AND (run = nullif(?, '') OR "session" = nullif(?, ''))"""
_LATEST_SESSION = """
    SELECT "session" FROM journal WHERE kind = 'run_event' AND run = ? AND "session" <> run
    ORDER BY time_us DESC, seq DESC LIMIT 1"""


class CallingAgent(Model):
    """Whatever is not known is empty."""

    known_by: Literal["token", "exec", "hook", "transcript", "program", "nothing"] = "nothing"
    run: str = ""
    """Its open run. Without one it may write nothing."""
    harness: str = ""
    session: str = ""
    model: str = ""
    repos: list[str] = []
    """Those that it has worked in."""
    roles: list[Role] = []

    @property
    def sees(self) -> list[str] | None:
        """The repos whose graph it may read. None is all: an asker speaks for the operator."""
        return None if "asker" in self.roles else self.repos


def calling_agent(workspace: Workspace, token: str) -> CallingAgent:
    """Call it outside `workspace.reading()`. `token` is empty if the caller has none."""
    if token:
        file = run_of_token(workspace.home, token)
        return _of_run(workspace, file) if file else CallingAgent()
    processes = list(lineage(workspace.asker.pid or 0))
    with suppress(psutil.Error):
        if file := _supervised(workspace, processes):
            # A one-shot must not shed what its roles forbid by leaving out its token.
            return CallingAgent() if file.token_hash else _of_run(workspace, file)
        for process in processes:
            if program := program_of(process):
                return _of_session(workspace, process, program)
    return CallingAgent()


def roles_of(workspace: Workspace, token: str) -> Sequence[Role]:
    """The `roles` of `calling_agent`, without waiting for the store."""
    file = run_of_token(workspace.home, token)
    return file.grant.roles if file else ()


def _supervised(workspace: Workspace, processes: Sequence[psutil.Process]) -> RunFile | None:
    """The innermost run of `harness exec`. A process that has lost its parents is known by its group."""
    running = list(RunFiles(workspace.home).running())
    for process in processes:
        with suppress(ProcessLookupError):
            own, group = identify(process.pid) or "gone", identify(os.getpgid(process.pid)) or "gone"
            for file in running:
                if own == file.supervisor or file.leader in (own, group):
                    return file
    return None


def _of_run(workspace: Workspace, file: RunFile) -> CallingAgent:
    agent = CallingAgent(known_by="token" if file.token_hash else "exec", run=file.run, harness=file.harness)
    agent.roles, agent.model = list(file.grant.roles), file.grant.model
    folder = file.grant.folder
    if not file.token_hash and (supervisor := running_pid(file.supervisor)):
        # Where `exec` was started. The caller can choose its own folder.
        folder = psutil.Process(supervisor).cwd()
    if folder:
        agent.repos = [Places(workspace.config.source_settings).locate(folder).repo]
    with workspace.reading() as db:
        (agent.session,) = db.execute(_LATEST_SESSION, [file.run]).fetchone() or ("",)
        # The session may have had other runs, which are not this caller's.
        return _completed(db, agent, "")


def _of_session(workspace: Workspace, process: psutil.Process, program: str) -> CallingAgent:
    place = Places(workspace.config.source_settings).locate(process.cwd())
    agent = CallingAgent(known_by="program", harness=f"{program}/{place.project}", repos=[place.repo])
    if hooked := session_of(workspace.home, process.pid):
        agent.known_by, agent.session = "hook", hooked.session
        if workspace.service and hooked.transcript:
            from policy_service.runtime.followers import catch_up

            with suppress(RefusedError, OSError):
                catch_up(workspace.service, Path(hooked.transcript))
    with workspace.reading() as db:
        if not hooked:
            started = int(process.create_time() * SECOND)
            active = sessions_since(db, program, place.project, started)
            if len(active) != 1:
                return _completed(db, agent, "")
            agent.known_by, agent.session = "transcript", active[0]
        for run, harness, closed in db.execute(_LATEST_RUN, [agent.session]).fetchall():
            agent.run, agent.harness = "" if closed else run, harness
        return _completed(db, agent, agent.session)


def _completed(db: Database, agent: CallingAgent, own_session: str) -> CallingAgent:
    """With its model, and the repos of its run and of `own_session`."""
    worked = (repo for (repo,) in db.execute(_REPOS, [agent.run, own_session]).fetchall())
    agent.repos = sorted({*agent.repos, *worked} - {""})
    if agent.session and not agent.model and (file := transcript_of(db, agent.session)):
        agent.model = latest_model(file)
    return agent
