"""Calls to the API, off the thread that draws. Each one looks anew for the service."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from time import monotonic
from typing import Literal, TypeVar

from harness_policy.store.database import LOCK_WAIT_SECONDS, BusyStoreError
from policy_service.api.groups import Api

Result = TypeVar("Result")
Use = Literal["read", "write", "none"]
"""What a call does with the store."""

_SHORT_WAIT_SECONDS = 0.3


class Link:
    """Calls the API off the thread that draws."""

    def __init__(self, connect: Callable[[], Api]) -> None:
        self._connect = connect
        self._turn = threading.Condition()
        self._readers = 0
        self._threads: set[threading.Thread] = set()
        self.served: bool | None = None
        """Whether the latest call went to a service. None before the first."""

    @property
    def busy(self) -> bool:
        return bool(self._threads)

    async def call(self, work: Callable[[Api], Result], use: Use) -> Result:
        """Textual's own thread workers are joined at exit, so quitting would wait for a backtest."""
        answer: Future[Result] = Future()
        answer.set_running_or_notify_cancel()

        def run() -> None:
            try:
                answer.set_result(self._carry_out(work, use))
            except Exception as error:
                answer.set_exception(error)
            finally:
                self._threads.discard(thread)

        thread = threading.Thread(target=run, name="console call", daemon=True)
        self._threads.add(thread)
        thread.start()
        return await asyncio.wrap_future(answer)

    def _carry_out(self, work: Callable[[Api], Result], use: Use) -> Result:
        """Whoever has the store may be a service that is starting, so it is waited for in short spells."""
        deadline = monotonic() + LOCK_WAIT_SECONDS
        while True:
            api = self._connect()
            served = self.served = not isinstance(api, Api)
            if served or use == "none":
                return work(api)
            api.workspace.lock_wait = _SHORT_WAIT_SECONDS
            try:
                with self._taking_turns(use):
                    return work(api)
            except BusyStoreError:
                if monotonic() > deadline:
                    raise

    @contextmanager
    def _taking_turns(self, use: Use) -> Iterator[None]:
        """DuckDB refuses a process that has a file open for reading and for writing at once."""
        with self._turn:
            if use == "write":
                self._turn.wait_for(lambda: not self._readers)
                yield
                return
            self._readers += 1
        try:
            yield
        finally:
            with self._turn:
                self._readers -= 1
                self._turn.notify_all()
