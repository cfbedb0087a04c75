"""Where a session stands: enough of its latest run to give the next event its run, as attribution would."""

import json
from collections.abc import Collection
from enum import StrEnum
from hashlib import md5

import msgspec

from fleet_memory.agents.observation import Observation
from fleet_memory.derive.ties import GRACE
from fleet_memory.settings import IDLE_CLOSE
from harness_policy.store.sql import Database, insert_few, run
from harness_policy.times import MINUTE

_SHAPE = dict.fromkeys(("session", "harness", "run", "phase"), "VARCHAR") | {
    "first_at": "BIGINT",
    "last_at": "BIGINT",
    "hooked": "BOOLEAN",
    "withheld": "VARCHAR[]",
}


class Phase(StrEnum):
    """The state of a session's latest run."""

    UNKNOWN = ""
    """Only attribution can tell what follows: the session is stale, or a tie or telemetry bears on it."""
    NEW = "new"
    """The session has no observation."""
    STARTS = "starts"
    """The run has only plain starts so far, and is named after the first."""
    OPEN = "open"
    CLOSED = "closed"
    TIED = "tied"
    """The run is a supervisor's, and has not closed."""


class Tail(msgspec.Struct):
    """A root session's latest run. Its times are those of its run events, once it has any."""

    session: str
    harness: str = ""
    run: str = ""
    phase: str = Phase.NEW
    first_at: int = 0
    last_at: int = 0
    hooked: bool = False
    withheld: list[str] = []

    def extend(self, seen: Observation) -> bool:
        """Take in the next start or event. False if it would change more than the session's end."""
        at, is_event = seen.at_us, not seen.is_plain_start
        lapsed, own = at >= self.last_at + IDLE_CLOSE, f"{seen.adapter}/{seen.project}"
        if self.phase == Phase.NEW or (self.phase == Phase.CLOSED and lapsed):
            self.harness = self.harness or own
            self.run, self.first_at, self.last_at = self._run_named_after(seen), at, at
            self.phase = Phase.OPEN if is_event else Phase.STARTS
        elif self.phase == Phase.STARTS and at >= self.last_at and not lapsed:
            if is_event:
                if (own, self._run_named_after(seen)) != (self.harness, self.run):
                    return False
                self.phase, self.first_at = Phase.OPEN, at
            self.last_at = at
        elif at >= self.first_at and (self.phase == Phase.TIED or (self.phase == Phase.OPEN and not lapsed)):
            self.last_at = max(self.last_at, at) if is_event else self.last_at
        else:
            return False
        return True

    def has_left(self, stored: "Tail") -> bool:
        """Whether it must be saved. An open run's `last_at` may lag, which only brings attribution sooner."""
        lag = MINUTE if self.phase in (Phase.OPEN, Phase.TIED) else 0
        return (
            self.last_at > stored.last_at + lag
            or msgspec.structs.replace(self, last_at=stored.last_at) != stored
        )

    def _run_named_after(self, first: Observation) -> str:
        name = first.id.removeprefix("attempt:") if first.is_plain_start else first.id
        return f"{self.harness}#{md5(name.encode()).hexdigest()[:12]}"


def load_tails(db: Database, sessions: Collection[str]) -> dict[str, Tail]:
    """One for each of the sessions, whether it is known or not."""
    values = {"sessions": json.dumps(list(sessions))}
    chosen = 'list_contains($sessions::JSON::VARCHAR[], "session")'
    query = f"""
        SELECT {", ".join(f'"{name}"' for name in _SHAPE)} FROM session_tails WHERE {chosen}
        UNION ALL BY NAME SELECT "session" FROM stale_sessions WHERE due IS NULL AND {chosen}"""
    tails: dict[str, Tail] = {}
    for session, harness, *rest in run(db, query, values).fetchall():
        if harness is None:
            tails[session] = Tail(session, phase=Phase.UNKNOWN)
        else:
            tails.setdefault(session, Tail(session, harness, *rest))
    if new := [session for session in sessions if session not in tails]:
        query = f"""SELECT "session" FROM (
            SELECT "session" FROM session_ties UNION ALL SELECT unnest(sessions) FROM ledger_runs
        ) WHERE {chosen}"""
        tied = {session for (session,) in run(db, query, {"sessions": json.dumps(new)}).fetchall()}
        tails |= {each: Tail(each, phase=Phase.UNKNOWN if each in tied else Phase.NEW) for each in new}
    if supervised := [tail for tail in tails.values() if tail.phase == Phase.TIED]:
        since = min(tail.first_at for tail in supervised) - GRACE
        query = f"""SELECT run FROM journal WHERE at_us >= {since} AND type = 'closed'
                    AND list_contains(?::JSON::VARCHAR[], run)"""
        closed = db.execute(query, [json.dumps([tail.run for tail in supervised])]).fetchall()
        for tail in supervised:
            if (tail.run,) in closed:
                tail.phase = Phase.UNKNOWN
    return tails


def save_tails(db: Database, tails: Collection[Tail]) -> None:
    sessions = json.dumps([tail.session for tail in tails])
    db.execute('DELETE FROM session_tails WHERE list_contains(?::JSON::VARCHAR[], "session")', [sessions])
    insert_few(db, "session_tails", _SHAPE, [msgspec.structs.asdict(tail) for tail in tails])
