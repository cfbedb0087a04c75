"""Which hold, if any, applies to a session."""

from dataclasses import dataclass

from aggregates.journal import MAX_CLOCK_SKEW
from fleet_memory.agents.limits import clipped
from fleet_memory.calls.places import Places
from fleet_memory.derive.lookups import root_session, session_project
from harness_policy.store.sql import Database, run, scalar
from harness_policy.times import DAY, to_micros
from policy_engine.live.holds import StandingHold, late_stops, was_unsupervised


@dataclass(frozen=True)
class Asker:
    """The session whose hook asks."""

    session: str
    harness: str
    run: str
    """The supervisor's names for them, where the agent's environment has them."""


@dataclass(frozen=True)
class Project:
    """The project that a session works in, which names its harness if no supervisor does."""

    agent: str
    folder: str
    places: Places

    @property
    def harness(self) -> str:
        return f"{self.agent}/{clipped(self.places.locate(self.folder).project)}"


@dataclass(frozen=True)
class _Run:
    id: str
    harness: str


def stop_on(db: Database, holds: list[StandingHold], asker: Asker, now: int) -> StandingHold | None:
    """The hold that refuses this session's tool calls. A stop after its run has ended stops nothing."""
    stops = [hold for hold in holds if hold.level.stops]
    if not stops:
        return None
    session = root_session(db, asker.session)
    supervised = any(hold.scope == "harness" for hold in stops)
    run_id = _current_run(db, asker, session, now).id if supervised else asker.run
    for hold in stops:
        matched = (session and hold.session == session) or (run_id and hold.run == run_id)
        is_in_run = asker.run and hold.run == asker.run  # Then it goes on, whatever its supervisor has said.
        if is_in_run or (matched and hold.fire_id not in late_stops(db)):
            return hold
    return None


def hold_on(
    db: Database, holds: list[StandingHold], asker: Asker, project: Project, now: int, lead: int
) -> StandingHold | None:
    """The hold that refuses this session a prompt. Of a held harness, only a run under way goes on.

    `lead` is how far the journal's time is ahead of the clock's `now`.
    """
    if stop := stop_on(db, holds, asker, now):
        return stop
    session = root_session(db, asker.session)
    current = _current_run(db, asker, session, now)
    harnesses = {asker.harness, current.harness or project.harness} - {""}
    for hold in holds:
        if hold.scope == "session":
            if session and hold.session == session:
                return hold
        elif (
            hold.harness in harnesses
            and not _was_under_way(db, current.id, to_micros(hold.since), lead)
            and (hold.harness == asker.harness or not _is_of_another_project(db, hold, session, project))
        ):
            return hold
    return None


def _is_of_another_project(db: Database, hold: StandingHold, session: str, project: Project) -> bool:
    folder = session_project(db, session)[0] or project.folder
    return project.places.is_unrelated(folder, *held_project(db, hold))


def held_project(db: Database, hold: StandingHold) -> tuple[str, list[str]]:
    """The folder and repositories behind an unsupervised harness, whose name other projects may share."""
    return session_project(db, hold.session) if was_unsupervised(db, hold.run) else ("", [])


def _current_run(db: Database, asker: Asker, session: str, now: int) -> _Run:
    if asker.run:
        return _Run(asker.run, asker.harness)
    latest = run(
        db,
        """SELECT run, harness FROM journal
           WHERE time_us > $recent AND kind = 'run_event' AND "session" = $session AND $session <> ''
           ORDER BY at_us > $latest, at_us DESC, seq DESC LIMIT 1""",
        {"session": session, "recent": now - DAY, "latest": now + MAX_CLOCK_SKEW},
    ).fetchall()
    return _Run(*latest[0]) if latest else _Run("", asker.harness)


def _was_under_way(db: Database, run_id: str, since: int, lead: int) -> bool:
    """Whether the run began before the hold, and has not closed. A refused prompt may itself open a run."""
    # `since` is a journal time. A row from before the clock was set back has no lead.
    query = """SELECT min(least(at_us + $lead, greatest(at_us, time_us))) <= $since
                   AND NOT bool_or(type = 'closed')
               FROM journal WHERE kind = 'run_event' AND run = $run"""
    return bool(run_id and scalar(db, query, {"run": run_id, "since": since, "lead": lead}))
