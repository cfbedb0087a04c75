"""What an operation works on: the operator's configuration, a journal and a clock."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from aggregates.schema import EMPTY_COLUMNS
from harness_policy.errors import UsageError
from harness_policy.store.database import LOCK_WAIT_SECONDS, open_store
from harness_policy.store.snapshot import open_snapshot
from harness_policy.store.sql import Database, transaction
from harness_policy.times import clock
from policy_service.config.access import Caller
from policy_service.config.home import Home
from policy_service.config.settings import Config, load_config

if TYPE_CHECKING:
    from policy_service.runtime.service import Service


@dataclass
class Workspace:
    """The configuration, store and clock of one call, inside the service or without it."""

    home: Home
    snapshot: Path | None = None
    """A Parquet snapshot to read in place of the store."""
    now: Callable[[], int] = clock
    service: "Service | None" = None
    """Set when the operation runs inside the service, which has the store open."""
    caller: Caller | None = None
    """Set when the operation was asked for over a socket."""
    lock_wait: float = LOCK_WAIT_SECONDS
    """How long to wait for a store that another command has open."""

    @classmethod
    def of(cls, service: "Service") -> Self:
        """For work inside the service."""
        return cls(service.home, now=service.clock, service=service)

    @cached_property
    def config(self) -> Config:
        return self.service.config if self.service else load_config(self.home.config_file)

    def journal_time(self) -> int:
        """What fires, holds and ticks are dated by. It is ahead of `now` after the clock was set back."""
        return self.service.writer.time() if self.service else self.now()

    def reading(self) -> AbstractContextManager[Database]:
        if self.service:
            return self.service.reading()
        return open_snapshot(self.snapshot, EMPTY_COLUMNS) if self.snapshot else self._opened(write=False)

    @contextmanager
    def reading_log(self) -> Iterator[Database]:
        """For what only the store has. It is seen at one moment, however much the service adds meanwhile."""
        if self.snapshot:
            raise UsageError(
                "a snapshot holds events only: it has no fire log, holds or shadow clocks; "
                "leave out --journal to read the store, or ask the service with --server URL"
            )
        with self.reading() as db, transaction(db):
            yield db

    def writing(self) -> AbstractContextManager[Database]:
        """Write only inside `aggregates.admission.admitting`."""
        return self.service.writing() if self.service else self._opened(write=True)

    def _opened(self, *, write: bool) -> AbstractContextManager[Database]:
        return open_store(self.home.store, write=write, wait_seconds=self.lock_wait)
