"""The service's one writer. Whoever changes the store queues here, and the rules see what they add."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass

from aggregates.admission import Moment, despite_failing_rules
from aggregates.journal import MAX_CLOCK_SKEW, last_tick
from fleet_memory.facts.promotion import leave_out_step
from harness_policy.store.sql import Database, transaction
from harness_policy.times import MINUTE
from policy_engine.evaluation.plan import next_tick
from policy_engine.live.clock import following, last_time, put_off_holds, quiet_times, undo_jump
from policy_engine.live.engine import Engine, Outcome, RuleFailedError
from policy_engine.live.fire_log import LiveFire
from policy_engine.live.holds import StandingHold, end_withdrawn_holds, standing_holds
from policy_engine.live.prefilter import Row
from policy_engine.live.questions import Question
from policy_engine.live.running import (
    Policy,
    RunningRule,
    add_service_time,
    note_served,
    record_ruleset,
    standings,
)

PATIENCE_SECONDS = 0.5
DEMAND_SECONDS = 120
"""For so long after an urgent write, another is expected."""
BULK_SECONDS, BULK_PAUSE_SECONDS = 0.1, 1.0
"""A write that is not urgent and takes so long is bulk work, whose next write is expected this soon."""


@dataclass(eq=False)
class _Ticket:
    may_be_passed_until: float


class WriteQueue:
    """A fair lock, except that an urgent caller passes the others, unless they have waited for long."""

    def __init__(self, seconds: Callable[[], float] = time.monotonic) -> None:
        self._seconds, self._changed = seconds, threading.Condition()
        self._line: list[_Ticket] = []
        """The first holds the lock."""
        self._taken_at = 0.0
        self._in_demand_until = self._bulk_until = seconds()

    def __len__(self) -> int:
        return len(self._line)

    def held_seconds(self) -> float:
        """For how long its holder has had the lock."""
        return self._seconds() - self._taken_at if self._line else 0

    def is_in_demand(self) -> bool:
        return self._seconds() < self._in_demand_until

    def expects_bulk(self) -> bool:
        return self._seconds() < self._bulk_until

    @contextmanager
    def wait(self, urgent: bool = False) -> Iterator[None]:
        now = self._seconds()
        ticket = _Ticket(now if urgent else now + PATIENCE_SECONDS)
        if urgent:
            self._in_demand_until = now + DEMAND_SECONDS
        try:
            with self._changed:
                place = len(self._line)
                while urgent and place > 1 and now < self._line[place - 1].may_be_passed_until:
                    place -= 1
                self._line.insert(place, ticket)
                self._changed.wait_for(lambda: self._line[0] is ticket)
                self._taken_at = self._seconds()
            yield
            if not urgent and self.held_seconds() >= BULK_SECONDS:
                self._bulk_until = self._seconds() + BULK_PAUSE_SECONDS
        finally:
            with self._changed:
                self._line.remove(ticket)
                self._changed.notify_all()


_log = logging.getLogger(__name__)


class Writer:
    """Runs write transactions one at a time, and has the rules evaluate the live rows that each appends.

    Rules change, and ticks pass, only between two transactions.
    """

    def __init__(self, db: Database, policy: Policy, clock: Callable[[], int]) -> None:
        self.listeners: list[Callable[[Outcome], None]] = []
        """Told after each commit that evaluated something. They must return at once."""
        self.running: list[RunningRule] = []
        self.commits = 0
        """While this stays the same, so does the store."""
        self.suspended: dict[tuple[str, str], str] = {}
        """Rule versions whose query failed, with the cause. They are in `running`, so their holds stand.

        One that acts on agents is tried again at the next tick, and any other at the next reload.
        """
        self.questions: dict[str, Question] = {}
        """By event id, what hooks are waiting to hear. Each hook adds and removes its own."""
        self.policy, self._clock, self._queue = policy, clock, WriteQueue()
        started = clock()
        stopped = last_time(db) or started
        self.moment = Moment(stopped, stopped)
        """That of the latest write."""
        self.moment = self._move_to(db, started)
        self._next_tick = next_tick(self.now)
        self.served_until = self.now
        """The time up to which the shadow clocks, stored and in `running`, have counted."""
        self._engine: Engine | None = None
        self._rules_changed = True
        self._has_evaluated = False
        self._outcomes: list[Outcome] = []
        self.catch_up(db)

    @property
    def now(self) -> int:
        """The journal time of the latest write. It steps back only together with the rows and fires."""
        return self.moment.time

    def time(self) -> int:
        """The journal time that a write would have now."""
        return following(self.moment, self._clock()).time

    def holds(self, db: Database) -> list[StandingHold]:
        return standing_holds(db, self.running, self.policy)

    def lag(self) -> int:
        """The time since the latest write began. An idle service starts one each second."""
        return max(self._clock() - self.moment.clock, 0)

    def busy_seconds(self) -> float:
        """How long the write under way has lasted."""
        return self._queue.held_seconds()

    def is_in_demand(self) -> bool:
        return self._queue.is_in_demand()

    def expects_bulk(self) -> bool:
        """Whether a long write may get in at any moment."""
        return self._queue.expects_bulk()

    def between_writes(self) -> AbstractContextManager[None]:
        """Nothing is written during the block."""
        return self._queue.wait()

    def uncommitted_fires(self) -> list[LiveFire]:
        """Those of the caller's open transaction."""
        return [fire for outcome in self._outcomes for fire in outcome.fires]

    @contextmanager
    def write_transaction(self, db: Database, urgent: bool = False) -> Iterator[Moment]:
        with self._queue.wait(urgent):
            self._catch_up(db)
            with self._transaction(db):
                yield self.moment
            if not urgent and self.is_in_demand():
                assert self._engine
                with suppress(RuleFailedError), self._transaction(db):  # The rule is then suspended.
                    self._has_evaluated = True
                    self._engine.keep_up(db, self.now)

    def evaluate(self, db: Database, after_seq: int, rows: Sequence[Row] = ()) -> None:
        assert self._engine
        self._has_evaluated = True
        self._outcomes.append(self._engine.evaluate_rows(db, after_seq, self.now, self.questions, rows))

    def catch_up(self, db: Database) -> None:
        """Pass the ticks that are due, and do a little upkeep. Call this every second or so."""
        with suppress(RuleFailedError), self.write_transaction(db):  # The rule is then suspended.
            assert self._engine
            self._engine.tighten(db, self.now)

    def reload(self, db: Database, policy: Policy) -> None:
        with self._queue.wait():
            self._catch_up(db)
            self._note_service(db)
            before = self.policy
            self.policy, self._rules_changed = policy, True
            self.suspended = {}
            try:
                self._catch_up(db)
            except BaseException:
                self.policy, self._rules_changed = before, True
                raise

    def end_shadow(self, db: Database, versions: Iterable[tuple[str, str]]) -> None:
        """Make these versions active, since they have served their shadow period elsewhere."""
        with self._queue.wait():
            self._catch_up(db)
            with self._transaction(db):
                note_served(db, versions)
            self._note_service(db)
            self._catch_up(db)

    def close(self, db: Database) -> None:
        """Keep the shadow time served since the last tick."""
        with self._queue.wait():
            self._catch_up(db)
            self._note_service(db)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Nothing is written during the block, and nothing that was known of the store is relied on after."""
        with self._queue.wait():
            self._engine = None
            yield

    def _catch_up(self, db: Database) -> None:
        despite_failing_rules(lambda: self._pass_time(db))

    def _pass_time(self, db: Database) -> None:
        if not self._engine:
            # A commit that reported a failure may have reached the disk all the same.
            self._next_tick = max(self._next_tick, last + MINUTE if (last := last_tick(db)) else 0)
        before, self.moment = self.now, self._move_to(db, self._clock())
        if self.now < before:
            self._engine = None  # Its upper bounds were counted for later times.
        if not 0 <= self.now - before <= MAX_CLOCK_SKEW:
            # The machine slept, or the clock jumped. Minutes in which the service did not run are history.
            self.served_until += self.now - before
            self._next_tick = next_tick(self.now)
        self._arm(db, min(self.now, self._next_tick))
        resting = [each.version for each in self.running if each.acts and each.version in self.suspended]
        while self._next_tick < self.now:
            assert self._engine
            with self._transaction(db):
                self._has_evaluated = True
                self._outcomes.append(self._engine.evaluate_tick(db, self._next_tick))
            self._next_tick += MINUTE
            self._note_service(db)
            for version in resting:
                self._rules_changed |= bool(self.suspended.pop(version, ""))
        unnoted = self.now - self.served_until
        if any(each.mode == "shadow" and each.shadow_left <= unnoted for each in self._awake(self.running)):
            self._note_service(db)
        self._arm(db, self.now)

    def _move_to(self, db: Database, clock: int) -> Moment:
        """The next moment, with the store made ready for it."""
        moment = following(self.moment, clock)
        if abs(clock - self.moment.clock) > MAX_CLOCK_SKEW:
            with transaction(db):
                leave_out_step(db, self.moment.clock, clock)
                if clock < self.moment.clock:
                    return undo_jump(db, moment)
        if (gap := moment.time - self.now) > MAX_CLOCK_SKEW:
            rules = [each.rule for each in standings(db, self.policy) if each.restrains]
            if quiet_from := quiet_times(db, rules, self.now):
                with transaction(db):
                    put_off_holds(db, quiet_from, gap)
        return moment

    def _note_service(self, db: Database) -> None:
        with self._transaction(db):
            served = self.now - self.served_until
            add_service_time(db, self._awake(self.running), served, self.policy.shadow_period)
        self.served_until = self.now
        running = standings(db, self.policy)
        if [(each.version, each.mode) for each in running] == [
            (each.version, each.mode) for each in self.running
        ]:
            self.running = running
        else:
            self._rules_changed = True

    def _arm(self, db: Database, now: int) -> None:
        if self._engine and not self._rules_changed:
            return
        with self._transaction(db):
            running = standings(db, self.policy)
            record_ruleset(db, running, self.policy.enforce, now, self.suspended)
            end_withdrawn_holds(db, running, self.policy, now)
            engine = Engine(db, self._awake(running), now, self._engine)
        self.running, self._engine, self._rules_changed = running, engine, False
        self.commits += 1

    def _awake(self, running: list[RunningRule]) -> list[RunningRule]:
        return [each for each in running if each.version not in self.suspended]

    @contextmanager
    def _transaction(self, db: Database) -> Iterator[None]:
        self._has_evaluated = False
        try:
            with transaction(db):
                yield
        except BaseException as error:
            if isinstance(error, RuleFailedError):
                _log.error("rule suspended", extra={"rule": error.version[0], "cause": str(error)})
                self.suspended[error.version] = str(error)
            if self._has_evaluated or isinstance(error, RuleFailedError):
                self._engine = None  # It remembers rows and fires that were not stored.
            self._outcomes.clear()
            raise
        self.commits += 1
        outcomes, self._outcomes = self._outcomes, []
        for outcome in outcomes:
            for listener in self.listeners:
                listener(outcome)
