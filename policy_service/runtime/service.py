"""What a running service is, apart from its sockets and threads: a store, a writer and a configuration."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import cached_property

import duckdb
from duckdb import DuckDBPyConnection

from aggregates.admission import LiveCursor
from fleet_memory.derive.update import update_derived
from fleet_memory.episodes.external import ExternalEpisodes
from fleet_memory.graph.edges import expire_edges
from harness_policy.errors import RefusedError
from harness_policy.store.checkpoints import LONGEST_LOG, Checkpoints
from harness_policy.store.database import blank_database, erase_text, open_store, reporting_faults
from harness_policy.store.migrations.erasing import holds_text
from harness_policy.store.sql import Database, scalar
from harness_policy.times import SECOND
from policy_engine.live.clock import kept_from
from policy_engine.live.running import Policy
from policy_engine.rules.source import RuleText
from policy_service.config.home import Home
from policy_service.config.loading import load_config, under_management
from policy_service.config.settings import Config
from policy_service.runtime.intake import Intake
from policy_service.runtime.notify import check_urls
from policy_service.runtime.retention import prune
from policy_service.runtime.rule_sources import load_policy
from policy_service.runtime.starting import keep_last_good, starting_settings
from policy_service.runtime.writer import Writer

_log = logging.getLogger(__name__)

_THREADS = "SELECT current_setting('threads')"
_IDLE_WAIT_SECONDS = 10
_STRAGGLERS = 10 * SECOND
"""How long after a deadline a late event may still show that there was no silence."""


class Service:
    """A running service's store, writer and configuration.

    Tests drive one directly, with a clock of their own. Any thread may call its methods.
    """

    def __init__(
        self, home: Home, db: DuckDBPyConnection, clock: Callable[[], int], *, despite_faults: bool = False
    ) -> None:
        # Commands import this module too, and Prometheus is slow to load.
        from policy_service.runtime.metrics import Metrics

        self.home, self.clock, self._db = home, clock, _sparing(db)
        self._cursors: set[DuckDBPyConnection] = set()
        self._users, self._users_changed = 0, threading.Condition()
        """How many cursors are in use. Whoever holds the condition's lock keeps new ones waiting."""
        self._reopened, self._reloading = ExitStack(), threading.Lock()
        with self.reading() as cursor:
            config, policy, fault = starting_settings(home, cursor, despite_faults=despite_faults)
            self.writer = Writer(cursor, policy, clock)
        self.config = config
        """The last good one."""
        self.start_fault = fault
        """The fault of a file that it started without, until a reload succeeds."""
        self._first_config = config
        self._open_shared_cursor()
        self.intake = Intake(self.writing_often)
        self.metrics = Metrics(self.writer, self.reading)
        self.flush_hooks: Callable[[], None] = lambda: None
        """Waits a little until the calls that hooks were answered for are in the store."""
        self._opened, self._checkpoints = ExitStack(), Checkpoints(home.store)
        self._checkpointed_commits = 0
        self.episode_provider: ExternalEpisodes | None = None
        self.erase_unwanted_text()

    @contextmanager
    def reading(self) -> Iterator[Database]:
        """A cursor for one thread."""
        with self._using(self._new_cursor) as cursor:
            yield cursor

    @contextmanager
    def writing_often(self) -> Iterator[Database]:
        """As `writing`, but each write gets the same cursor, and so its prepared statements.

        Use it only inside `admitting`.
        """
        with self._using(lambda: nullcontext(self._shared_cursor)):
            yield self._shared_writer

    @contextmanager
    def _using(
        self, opening: Callable[[], AbstractContextManager[DuckDBPyConnection]]
    ) -> Iterator[DuckDBPyConnection]:
        with self._as_user(), reporting_faults(self.home.store), opening() as cursor:
            self._cursors.add(cursor)
            try:
                yield cursor
            finally:
                self._cursors.discard(cursor)

    def _new_cursor(self) -> DuckDBPyConnection:
        """Of the connection as it is after any wait."""
        return self._db.cursor()

    @contextmanager
    def _as_user(self) -> Iterator[None]:
        with self._users_changed:
            self._users += 1
        try:
            yield
        finally:
            with self._users_changed:
                self._users -= 1
                self._users_changed.notify_all()

    @contextmanager
    def writing(self) -> Iterator[Database]:
        """A cursor whose `admitting` blocks wait for the writer. Write only inside those."""
        with self._using(self._new_cursor) as cursor:
            yield LiveCursor(cursor, self.writer)

    def reload(self) -> Policy:
        """Read the configuration and the rules again.

        If that is refused, nothing changes, but for what a sound managed file now says.
        """
        with self._reloading:
            try:
                config = load_config(self.home.config_file)
                check_urls(config)
            except RefusedError:
                if (config := under_management(self.config.own)) != self.config:
                    self._adopt(config, load_policy(self.home, config))
                raise
            self._adopt(config, policy := load_policy(self.home, config))
            keep_last_good(self.home, config)
            self.start_fault = ""
        return policy

    def _adopt(self, config: Config, policy: Policy) -> None:
        self.flush_hooks()  # A call is journalled under the rules that let it through.
        with self.reading() as db:
            self.writer.reload(db, policy)
        self.config = config
        self.erase_unwanted_text()
        _log.info("reloaded", extra={"rules": len(self.writer.running)})

    def take_up(self, policy_repo: str) -> None:
        """Read the rules again if that repo has new ones. An edit of `policy.toml` waits for `reload`."""

        def texts(policy: Policy) -> list[RuleText] | None:
            own = [entry.file.origin for entry in policy.entries if entry.source == policy_repo]
            return None if policy_repo in policy.unread else own

        with self._reloading:
            policy = load_policy(self.home, self.config)
            if texts(policy) != texts(self.writer.policy):
                self._adopt(self.config, policy)

    @property
    def needs_restart(self) -> bool:
        first, latest = (
            each.server.model_dump(exclude={"tokens"}) for each in (self._first_config, self.config)
        )
        return first != latest

    def tick_and_derive(self) -> None:
        """Pass the ticks that are due, and derive what follows from new rows and from silence."""
        with self.writing() as db:
            self.writer.catch_up(db)
            update_derived(db, self.config.source_settings, self.settled_until)

    @property
    def settled_until(self) -> int:
        """Up to when silence counts."""
        return self.writer.moment.clock - _STRAGGLERS

    @cached_property
    def blank(self) -> DuckDBPyConnection:
        """A database in memory, for what must go on while the store cannot be used."""
        return self._opened.enter_context(blank_database())

    def prune(self) -> int:
        """Delete what is past a retention that the operator has set. Gives how many journal rows went."""
        config, now, pruned = self.config, self.clock(), 0
        with self.writing() as db:
            if before := kept_from(db, config.memory.rules.journal_retention, now):
                pruned = prune(db, before)
            if before := kept_from(db, config.graph.retention, now):
                expire_edges(db, before)
        return pruned

    def checkpoint(self) -> None:
        """Move the store's log into its file if that is due, so that no commit has to."""
        commits = self.writer.commits - self._checkpointed_commits
        if self._checkpoints.is_due(in_demand=self.writer.is_in_demand(), commits=commits):
            with self.reading() as db, self.writer.between_writes():
                self._checkpoints.write(db, in_demand=self.writer.is_in_demand())
                self._checkpointed_commits = self.writer.commits

    def refill_id_filter(self) -> None:
        with self.reading() as db:
            self.intake.id_filter.refill(db)

    def recover(self) -> None:
        """Open the store again if DuckDB has given it up, as it does when a checkpoint finds no room."""
        try:
            with self._as_user(), self._db.cursor() as cursor:
                cursor.execute("SELECT 1")
        except (duckdb.FatalException, duckdb.ConnectionException):
            self._reopen()
            _log.warning("store opened again")

    def erase_unwanted_text(self) -> None:
        """Under `commands = false`. Repeat it: a reading that began before a reload may store more."""
        if self.config.sources.commands:
            return
        with self.reading() as db:
            if not holds_text(db):
                return
        with self._users_changed:
            # No call may fail for this, least of all a hook's.
            if not self._users_changed.wait_for(lambda: not self._users, _IDLE_WAIT_SECONDS):
                _log.warning("command text is not erased yet, since the store is busy")
                return
            self._reopen(lambda: erase_text(self.home.store))
        _log.info("command text erased")

    def _reopen(self, meanwhile: Callable[[], None] = lambda: None) -> None:
        with self.writer.paused():
            self._disconnect()
            try:
                meanwhile()
            finally:
                self._db = _sparing(self._reopened.enter_context(open_store(self.home.store, write=True)))
                self._open_shared_cursor()

    def close(self) -> None:
        """Keep the shadow time served, end the queries that still run, and let go of the store."""
        try:
            with self.reading() as db:
                self.writer.close(db)
        finally:
            self._disconnect()
            self._opened.close()
            if self.episode_provider:
                self.episode_provider.close()

    def _open_shared_cursor(self) -> None:
        self._shared_cursor = self._db.cursor()
        self._shared_writer = LiveCursor(self._shared_cursor, self.writer)

    def _disconnect(self) -> None:
        for cursor in self._cursors.copy():
            with suppress(duckdb.ConnectionException):
                cursor.interrupt()
        self._db.close()
        self._reopened.close()


def _sparing(db: DuckDBPyConnection) -> DuckDBPyConnection:
    """A query also runs on its caller's thread. With a worker fewer, a backtest leaves live rows a core."""
    db.execute(f"SET GLOBAL threads = {max(scalar(db, _THREADS) - 1, 1)}")
    db.execute(f"SET GLOBAL checkpoint_threshold = '{LONGEST_LOG}'")
    return db
