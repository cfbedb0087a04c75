"""Operations as ConnectRPC endpoints, each run in a thread to itself for an event loop that only waits."""

import asyncio
import os
import queue
import sys
import threading
import time
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from connectrpc.code import Code
from connectrpc.codec import proto_binary_codec
from connectrpc.errors import ConnectError
from connectrpc.server import ConnectASGIApplication, Endpoint
from protobuf import Message
from pydantic import ValidationError

from harness_policy.errors import UsageError
from harness_policy.models import reason_of
from policy_service.api.groups import Api
from policy_service.config.access import Caller
from policy_service.rpc.errors import to_wire
from policy_service.rpc.schema.convert import from_message, method_of, to_message
from policy_service.rpc.schema.procedures import Empty, Procedure
from policy_service.runtime.service import Service
from policy_service.runtime.workspace import Workspace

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
    """The calls under way, each in a thread, with the limits on how many run at once."""

    def __init__(self) -> None:
        self._running: dict[_Call, threading.Event] = {}
        """With what is set at its end. Only the event loop adds to it."""
        self._idle: list[queue.SimpleQueue[_Call | None]] = []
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
        inbox = queue.SimpleQueue[_Call | None]()
        while call:
            self._run(call)
            if call.heavy or len(self._idle) >= _MOST_IDLE:  # A thread cannot take its niceness back.
                return
            del call  # It holds the request.
            call = self._next_call(inbox)

    def _next_call(self, inbox: queue.SimpleQueue[_Call | None]) -> _Call | None:
        self._idle.append(inbox)
        with suppress(queue.Empty):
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


CALLER: ContextVar[Caller] = ContextVar("caller")


class _JsonCodec:
    """Answers with the names that `--json` prints, and refuses a misspelt field."""

    def name(self) -> str:
        return "json"

    def encode(self, message: Message[Any]) -> bytes:
        return message.to_json(use_proto_field_name=True, always_emit_implicit=True).encode()

    def decode(self, data: bytes | bytearray, message_class: type[Any]) -> Any:
        return message_class.from_json(data, ignore_unknown_fields=False)


class ProcedureApp(ConnectASGIApplication[None]):
    """The ASGI application that serves one procedure."""

    def __init__(self, service: Service, calls: Calls, procedure: Procedure) -> None:
        self._live, self._calls, self._procedure = service, calls, procedure
        self._method = method_of(procedure)
        endpoint = (
            Endpoint.server_stream(self._method, self._answers)
            if procedure.streams
            else Endpoint.unary(self._method, self._answer)
        )
        super().__init__(
            service=None,
            endpoints=lambda _: {procedure.path: endpoint},
            read_max_bytes=procedure.max_request_bytes,
            compressions=(),
            codecs=[proto_binary_codec(), _JsonCodec()],
        )

    @property
    def path(self) -> str:
        return self._procedure.path

    async def _answer(self, sent: Any, context: object) -> Any:
        (answer,) = [each async for each in self._answers(sent, context)]
        return answer

    def _answers(self, sent: Any, _context: object) -> AsyncGenerator[Any, None]:
        operation = self._procedure.operation
        return self._calls.start(
            operation.name, partial(self._work, sent, CALLER.get()), heavy=operation.heavy
        )

    def _work(self, sent: Any, caller: Caller, answers: Answers) -> None:
        procedure = self._procedure

        def answer(value: object, droppable: bool = False) -> None:
            answers.put(to_message(value, procedure.response, self._method.output), droppable=droppable)

        if procedure.operation.name != "AnswerHook":
            self._live.flush_hooks()  # Whoever asks after a hook was answered finds its call.
        api = Api(replace(Workspace.of(self._live), caller=caller))
        arguments = [] if procedure.request.model is Empty else [self._request(sent)]
        options = {"on_progress": partial(answer, droppable=True)} if procedure.progress else {}
        result = getattr(getattr(api, procedure.group), procedure.method)(*arguments, **options)
        if not procedure.iterates:
            answer(result)
            return
        with closing(result):
            for each in result:
                answer(each)
                if answers.abandoned:
                    return

    def _request(self, sent: Any) -> Any:
        try:
            return from_message(sent, self._procedure.request)
        except ValidationError as error:
            fault = error.errors()[0]
            raise UsageError(
                f"{'.'.join([error.title, *map(str, fault['loc'])])}: {reason_of(fault)}"
            ) from None
        except (ValueError, OverflowError, RecursionError):
            raise UsageError("the request holds JSON text or a time that cannot be read") from None
