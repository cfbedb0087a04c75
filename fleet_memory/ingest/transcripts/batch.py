"""Admitting readings a batch at a time, each batch together with its cursors."""

from collections.abc import Mapping, Sequence

from aggregates.admission import admitting, is_in_demand, note_backlog
from aggregates.journal import MAX_CLOCK_SKEW
from fleet_memory.agents.observation import LedgerLine, Observation
from fleet_memory.derive.admit import IdBloomFilter, admit_observations, note_web_sessions
from fleet_memory.derive.increment import Increment
from fleet_memory.derive.ledger import admit_ledger
from fleet_memory.derive.lookups import count_unknown_verifies, with_root_sessions
from fleet_memory.ingest.discover import Source
from fleet_memory.ingest.opening import Cursor, save_cursors
from fleet_memory.ingest.tally import IngestTally
from fleet_memory.ingest.transcripts.reading import Reading
from harness_policy.store.sql import Database, stage
from harness_policy.times import format_time

_BATCH_OBSERVATIONS = 20_000
"""Few, since the last batch is admitted while no worker has anything left to do."""
_SLICE_OBSERVATIONS = 2_000
"""A batch while hooks wait for the writer."""


class TranscriptBatch:
    """Readings of transcripts that wait to be admitted together."""

    def __init__(
        self,
        db: Database,
        tally: IngestTally,
        now: int,
        repo_aliases: Mapping[str, str],
        id_filter: IdBloomFilter | None = None,
    ) -> None:
        """With the service's `id_filter`, what only goes on at a session's end is journalled at once."""
        self._id_filter = id_filter
        self._aliases = repo_aliases
        self._db = db
        self._tally = tally
        self._now = now
        self._backlog: list[tuple[str, int]] = []
        self._latest = now + MAX_CLOCK_SKEW
        self._observations: list[Observation] = []
        self._ledger: list[LedgerLine] = []
        self._parents: dict[str, str] = {}
        self._web_sessions: set[str] = set()
        self._cursors: dict[bytes, Cursor] = {}
        self._premature: set[bytes] = set()
        """Files whose cursors stay put, so that events dated ahead are offered again."""
        self._counted: set[int] = set()
        self._once_unknown: set[str] = set()
        self._subagents: set[str] = set()

    def add(self, reading: Reading, history_until: int) -> None:
        source, read_batch = reading.source, reading.read_batch
        for line, cause in reading.bad_lines:
            self._tally.reject_line(source.label, line, cause)
        self._tally.unknown_line_types.update(read_batch.skipped)
        fresh = self._now - MAX_CLOCK_SKEW
        for seen in read_batch.observations:
            if seen.at_us < fresh:
                self._observations.append(seen)
            elif seen.is_plain_start and seen.at_us > self._latest:
                self._premature.add(source.key)  # Its result is named.
            elif self._is_due(source, seen.line, seen.at_us):
                self._observations.append(seen)
                if seen.at_us <= history_until:
                    self._backlog.append((seen.session, seen.at_us))
        for entry in read_batch.ledger:
            if self._is_due(source, entry.line, max(entry.times())):
                self._ledger.append(entry)
                if fresh <= max(entry.times()) and entry.at_us <= history_until:
                    self._backlog += [(entry.run, at) for at in entry.times()]
        self._parents |= read_batch.parents
        self._web_sessions |= read_batch.web_sessions
        if source.key and source.key not in self._premature:
            self._cursors[source.key] = reading.cursor

    @property
    def is_full(self) -> bool:
        most = _SLICE_OBSERVATIONS if is_in_demand(self._db) else _BATCH_OBSERVATIONS
        return len(self._observations) + len(self._ledger) >= most

    def _is_due(self, source: Source, line: int, at: int) -> bool:
        if at > self._latest:
            cause = f"an event at {format_time(at)} is more than 5 minutes ahead; check the clock"
            self._tally.reject_line(source.label, line, cause)
            self._premature.add(source.key)
        return at <= self._latest

    def admit(self) -> None:
        if not (self._observations or self._parents or self._cursors or self._ledger):
            return
        with admitting(self._db):
            increment = self.begin()
            increment.append(self._db)
            self.end(increment)
        self._count()
        self._observations, self._parents, self._cursors, self._backlog = [], {}, {}, []
        self._ledger, self._web_sessions = [], set()

    def begin(self, reports: Sequence[Observation] = ()) -> Increment:
        """The part of `admit` before the increment's `append`, in the caller's turn. `reports` are hooks'."""
        db, increment = self._db, Increment(self._observations, self._parents, reports)
        if self._id_filter and not self._ledger:
            increment.plan(db, self._id_filter)
            increment.store_links(db)
        self._tally.admitted += admit_observations(db, increment.left, increment.left_parents)
        if self._backlog:
            instants = [{"session": session, "at_us": at} for session, at in self._backlog]
            stage(db, "instants", instants, {"session": "VARCHAR", "at_us": "BIGINT"})
            note_backlog(db, with_root_sessions("FROM instants"), self._now)
        if self._ledger:
            self._tally.admitted += admit_ledger(db, self._ledger)
        return increment

    def end(self, increment: Increment) -> None:
        """The part after it, which no rule reads."""
        self._tally.admitted += increment.store(self._db)
        if self._web_sessions:
            note_web_sessions(self._db, self._web_sessions)
        if self._cursors:
            save_cursors(self._db, self._cursors)

    def finish(self) -> None:
        """Admit the rest. Only now is it clear which unknown results no later one has replaced."""
        self.admit()
        if self._once_unknown:
            self._tally.unknown_verifies += count_unknown_verifies(self._db, self._once_unknown)

    def _count(self) -> None:
        """An event counts once, though a fork or a late result repeats it. A subagent is no session."""
        tally = self._tally
        if times := [seen.at_us for seen in self._observations] + [line.at_us for line in self._ledger]:
            tally.cover(min(times), max(times))
        tally.events += sum(line.type != "updated" for line in self._ledger)
        for seen in self._observations:
            if seen.result == "unknown" and seen.action == "verify":
                self._once_unknown.add(seen.id)
            if not seen.is_plain_start and (key := hash((seen.id, seen.instance))) not in self._counted:
                self._counted.add(key)
                tally.events += 1
                if seen.type == "tool":
                    tally.actions[seen.action] += 1
        tally.repos.update(self._aliases.get(key, key) for key in {seen.repo for seen in self._observations})
        tally.unpriced_models.update(seen.unpriced for seen in self._observations if seen.unpriced)
        self._subagents.update(self._parents)
        tally.sessions.update(seen.session for seen in self._observations)
        tally.sessions.update(self._parents.values())
        tally.sessions -= self._subagents
