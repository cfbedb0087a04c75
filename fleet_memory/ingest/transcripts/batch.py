"""Admitting readings a batch at a time, each batch together with its cursors."""

from aggregates.journal import MAX_CLOCK_SKEW
from aggregates.sql import Database, transaction
from aggregates.times import format_time
from fleet_memory.derive.admit import admit_observations
from fleet_memory.ingest.opening import Cursor
from fleet_memory.ingest.tally import Tally
from fleet_memory.ingest.transcripts.cursors import save_cursors
from fleet_memory.ingest.transcripts.reading import Reading
from fleet_memory.transcripts.observation import Observation

_BATCH_OBSERVATIONS = 20_000
"""Few, since the last batch is admitted while no worker has anything left to do."""


class TranscriptBatch:
    def __init__(self, db: Database, tally: Tally, now: int) -> None:
        self._db = db
        self._tally = tally
        self._latest = now + MAX_CLOCK_SKEW
        self._observations: list[Observation] = []
        self._parents: dict[str, str] = {}
        self._cursors: dict[bytes, Cursor] = {}
        self._premature: set[bytes] = set()
        """Files whose cursors stay put, so that events dated ahead are offered again."""
        self._counted: set[int] = set()
        self._subagents: set[str] = set()

    def add(self, reading: Reading) -> None:
        """Take a reading, admitting if that fills the batch."""
        source, harvest = reading.source, reading.harvest
        for line, cause in reading.bad_lines:
            self._tally.reject_line(source.label, line, cause)
        self._tally.unknown_line_types.update(harvest.skipped)
        for seen in harvest.observations:
            if seen.at_us <= self._latest:
                self._observations.append(seen)
            else:
                cause = f"an event at {format_time(seen.at_us)} is more than 5 minutes ahead; check the clock"
                self._tally.reject_line(source.label, 0, cause)
                self._premature.add(source.key)
        self._parents |= harvest.parents
        if source.key and source.key not in self._premature:
            self._cursors[source.key] = reading.cursor
        if len(self._observations) >= _BATCH_OBSERVATIONS:
            self.admit()

    def admit(self) -> None:
        if not (self._observations or self._parents or self._cursors):
            return
        with transaction(self._db):
            self._tally.admitted += admit_observations(self._db, self._observations, self._parents)
            save_cursors(self._db, self._cursors)
        self._count()
        self._observations, self._parents, self._cursors = [], {}, {}

    def _count(self) -> None:
        """A call that a fork copied counts once, and a subagent is no session of its own."""
        tally = self._tally
        tally.events += len(self._observations)
        if times := [seen.at_us for seen in self._observations]:
            tally.cover(min(times), max(times))
        for seen in self._observations:
            if seen.type == "tool" and hash(seen.id) not in self._counted:
                self._counted.add(hash(seen.id))
                tally.count_calls(seen.action, seen.result, 1)
        self._subagents.update(self._parents)
        tally.sessions.update(seen.session for seen in self._observations)
        tally.sessions.update(self._parents.values())
        tally.sessions -= self._subagents
