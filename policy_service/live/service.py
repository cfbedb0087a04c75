"""What a running service is, apart from its sockets and threads: a store, a desk and a configuration."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from aggregates.admission import watched_by
from aggregates.sql import Database
from aggregates.times import SECOND
from fleet_memory.derive.update import update_derived
from policy_service.api.policy import load_policy
from policy_service.home import Home
from policy_service.live.desk import Desk
from policy_service.live.intake import Intake
from policy_service.workspace import Workspace

_STRAGGLERS = 10 * SECOND
"""How long after a deadline a late event may still show that there was no silence."""


class Service:
    """Tests drive one directly, with a clock of their own. Any thread may call its methods."""

    def __init__(self, home: Home, db: Database, clock: Callable[[], int]) -> None:
        self.home, self.clock, self._db = home, clock, db
        files = Workspace(home)
        self.config = files.config
        """The last good one."""
        with self.reading() as cursor:
            self.desk = Desk(cursor, load_policy(files), clock)
        self.intake = Intake(self.writing)

    def workspace(self) -> Workspace:
        return Workspace(self.home, now=self.clock, service=self)

    def reading(self) -> Database:
        """A cursor for one thread. Close it with `with`."""
        return self._db.cursor()

    @contextmanager
    def writing(self) -> Iterator[Database]:
        """A cursor whose `admitting` blocks take their turn at the desk. Write only inside those."""
        with self.reading() as db, watched_by(self.desk):
            yield db

    def reload(self) -> None:
        """Read the configuration and the rules again. If that is refused, nothing changes."""
        files = Workspace(self.home)
        policy = load_policy(files)
        with self.reading() as db:
            self.desk.reload(db, policy)
        self.config = files.config

    def keep_time(self) -> None:
        """Pass the ticks that are due, and derive what follows from new rows and from silence."""
        with self.writing() as db:
            self.desk.catch_up(db)
            update_derived(db, self.config.source_settings, self.desk.now - _STRAGGLERS)
