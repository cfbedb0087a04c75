"""Running operations, each in a thread to itself, for an event loop that only moves bytes."""

import asyncio
import os
import sys
import threading
import time
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from connectrpc.code import Code
from connectrpc.errors import ConnectError

from policy_service.rpc.errors import to_wire

MAX_CALLS = 512
MAX_HEAVY_RUNNING = 2
MAX_HEAVY_WAITING = 16
_HEAVY_WAIT_SECONDS = 600
_HEAVY_NICENESS = 10
_MOST_IDLE = 64
_IDLE_SECONDS = 30
_UNREAD_MESSAGES = 4
_DONE = object()


class Answers:
    """Carries one call's messages from its thread to the event loop."""

    def __init__(self) -> None:
        self.abandoned = False
        self._loop = asyncio.get_running_loop()
        self._queue: asyncio.Queue[Any] = asyncio.Queue()
        self._room = threading.Semaphore(_UNREAD_MESSAGES)

    def put(self, message: object, *, droppable: bool = False) -> None:
        """Waits for a slow reader, so a long stream never piles up in memory."""
        if not self.abandoned and self._room.acquire(blocking=not droppable):
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self._queue.put_nowait, message)

    async def read(self) -> AsyncGenerator[Any, None]:
        try:
            while (message := await self._queue.get()) is not _DONE:
                self._room.release()
                if isinstance(message, ConnectError):
                    raise message
                yield message
        finally:
            self.abandoned = True
            self._room.release()


class _Call(NamedTuple):
    name: str
    work: Callable[[Answers], None]
    answers: Answers
    heavy: bool


class Calls:
    def __init__(self) -> None:
        self._running: dict[_Call, threading.Event] = {}
        """With what is set at its end. Only the event loop adds to it."""
        self._idle: list[SimpleQueue[_Call | None]] = []
        """Where threads wait for another call. Starting one stalls the event loop until it has had a core."""
        self._heavy = threading.Semaphore(MAX_HEAVY_RUNNING)

    def start(self, name: str, work: Callable[[Answers], None], *, heavy: bool) -> AsyncGenerator[Any, None]:
        """What `work` puts. Once it has begun it runs to its end, whether or not anyone reads on."""
        running = [call.heavy for call in list(self._running)]
        if len(running) >= MAX_CALLS:
            raise _busy(f"it takes {MAX_CALLS} calls at once")
        if heavy and sum(running) >= MAX_HEAVY_RUNNING + MAX_HEAVY_WAITING:
            raise _busy(f"it runs {MAX_HEAVY_RUNNING} replays at once, and lets {MAX_HEAVY_WAITING} wait")
        call = _Call(name, work, Answers(), heavy)
        self._running[call] = threading.Event()
        if heavy or not self._hand_to_idle(call):
            threading.Thread(target=self._serve, args=(call,), daemon=True).start()
        return call.answers.read()

    def finish(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for ended in list(self._running.values()):
            ended.wait(max(deadline - time.monotonic(), 0))
        while self._hand_to_idle(None):
            pass

    def _hand_to_idle(self, call: _Call | None) -> bool:
        """To the thread that worked last, so that those left over from a burst get nothing, and end."""
        try:
            self._idle.pop().put(call)
        except IndexError:
            return False
        return True

    def _serve(self, call: _Call | None) -> None:
        inbox = SimpleQueue[_Call | None]()
        while call:
            self._run(call)
            if call.heavy or len(self._idle) >= _MOST_IDLE:  # A thread cannot take its niceness back.
                return
            del call  # It holds the request.
            call = self._next_call(inbox)

    def _next_call(self, inbox: SimpleQueue[_Call | None]) -> _Call | None:
        self._idle.append(inbox)
        with suppress(Empty):
            return inbox.get(timeout=_IDLE_SECONDS)
        try:
            self._idle.remove(inbox)
        except ValueError:  # It was chosen for a call just now.
            return inbox.get()
        return None

    def _run(self, call: _Call) -> None:
        name, work, answers, heavy = call
        threading.current_thread().name = name
        try:
            if not heavy:
                work(answers)
            else:
                with self._heavy_turn():
                    if not answers.abandoned:
                        work(answers)
            answers.put(_DONE)
        except Exception as error:
            answers.put(to_wire(error, name))
        finally:
            self._running.pop(call).set()

    @contextmanager
    def _heavy_turn(self) -> Iterator[None]:
        if not self._heavy.acquire(timeout=_HEAVY_WAIT_SECONDS):
            raise _busy(f"a replay waits {_HEAVY_WAIT_SECONDS // 60} minutes for its turn")
        try:
            if sys.platform == "linux":  # Elsewhere this would slow the whole process.
                with suppress(OSError):
                    os.nice(_HEAVY_NICENESS)
            yield
        finally:
            self._heavy.release()


def _busy(limit: str) -> ConnectError:
    return ConnectError(Code.RESOURCE_EXHAUSTED, f"the service is busy ({limit}); try again later")
