"""What an operation works on: the operator's configuration, a journal and a clock."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from aggregates.command_text import LimitedCursor, TextAccess
from aggregates.schema import EMPTY_COLUMNS
from harness_policy.errors import RefusedError, UsageError
from harness_policy.models import Model
from harness_policy.store.database import LOCK_WAIT_SECONDS, erase_text, open_store
from harness_policy.store.migrations.erasing import holds_text
from harness_policy.store.snapshot import open_snapshot
from harness_policy.store.sql import Database, transaction
from harness_policy.times import clock
from policy_service.config.access import Caller
from policy_service.config.home import Home
from policy_service.config.loading import load_config
from policy_service.config.settings import Config

if TYPE_CHECKING:
    from policy_service.runtime.service import Service


Showing = Literal["no", "if_allowed", "yes"]
RulesOf = Literal["nobody", "operator", "caller"]
"""Whose rules a reader evaluates. A caller's own could spell out the text that they test."""


class ShowingRequest(Model):
    """The base of a request whose answer can hold command text."""

    commands: Showing = "no"
    """Whether to include it. `yes` is refused to a caller who may not read it."""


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
    for_agent: bool = False
    """Set when the operation is one of an agent's tools."""

    @classmethod
    def of(cls, service: "Service") -> Self:
        """For work inside the service."""
        return cls(service.home, now=service.clock, service=service)

    @cached_property
    def config(self) -> Config:
        return self.service.config if self.service else load_config(self.home.config_file)

    @property
    def asker(self) -> Caller:
        """The `caller`, or else this process. Inside the service, a call with none is the service's own."""
        return self.caller or Caller(pid=None if self.service else os.getpid())

    def journal_time(self) -> int:
        """What fires, holds and ticks are dated by. It is ahead of `now` after the clock was set back."""
        return self.service.writer.time() if self.service else self.now()

    @contextmanager
    def reading(self, rules: RulesOf = "nobody", show: Showing = "no") -> Iterator[Database]:
        """Every operation reads through this. The journal has command text only as far as these two ask."""
        access = self._text_access(rules, show)
        # `share_commands` does not reach to transcripts, and a snapshot knows of none.
        shows_transcripts = access == "shown" and not self._outsider and not self.snapshot
        with self._journal() as db:
            yield LimitedCursor(db, access, shows_transcripts)

    @contextmanager
    def reading_checks(self) -> Iterator[Database]:
        """For observed facts, which quote a repo's check commands to its own agents, but never over TCP."""
        has_text = self.config.sources.commands and not (self.caller and self.caller.tier)
        with self._journal() as db:
            yield LimitedCursor(db, "shown" if has_text else "hidden")

    def _journal(self) -> AbstractContextManager[Database]:
        if self.service:
            return self.service.reading()
        return open_snapshot(self.snapshot, EMPTY_COLUMNS) if self.snapshot else self._opened(write=False)

    def _text_access(self, rules: RulesOf, show: Showing) -> TextAccess:
        if rules == "caller" or show != "no":
            if not (outsider := self._outsider) or outsider in self.config.sources.share_commands:
                return "judged" if show == "no" else "shown"
            if show == "yes":
                raise RefusedError(
                    f"command text is not given to {'TCP callers' if outsider == 'tcp' else 'agents'}; "
                    f'leave out --commands, or have the operator set share_commands = ["{outsider}"] under '
                    "[sources] in policy.toml"
                )
        return "judged" if rules == "operator" else "hidden"

    @cached_property
    def _outsider(self) -> str:
        """The caller, as `share_commands` names it, or "" for the owner."""
        from policy_service.processes.registry import agent_above

        caller = self.asker
        if caller.tier:
            return "tcp"
        return "agents" if self.for_agent or (caller.pid and agent_above(self.home, caller.pid)) else ""

    @contextmanager
    def reading_log(self, rules: RulesOf = "nobody", show: Showing = "no") -> Iterator[Database]:
        """For what only the store has. It is seen at one moment, however much the service adds meanwhile."""
        if self.snapshot:
            raise UsageError(
                "a snapshot holds events only: it has no fire log, holds or shadow clocks; "
                "leave out --journal to read the store, or ask the service with --server URL"
            )
        with self.reading(rules, show) as db, transaction(db):
            yield db

    def writing(self) -> AbstractContextManager[Database]:
        """Write only inside `aggregates.admission.admitting`."""
        return self.service.writing() if self.service else self._opened(write=True)

    @contextmanager
    def _opened(self, *, write: bool) -> Iterator[Database]:
        """With no service, the first command after `commands = false` erases what is stored."""
        keeps_text = True
        with suppress(RefusedError):  # Much can be done with a faulty policy.toml.
            keeps_text = self.config.sources.commands
        with open_store(self.home.store, write=write, wait_seconds=self.lock_wait) as db:
            if keeps_text or not holds_text(db):
                yield db
                return
        erase_text(self.home.store, self.lock_wait)
        with open_store(self.home.store, write=write, wait_seconds=self.lock_wait) as db:
            yield db
