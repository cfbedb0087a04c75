"""A provider that is an MCP server. Its connection has a thread, so no caller hangs with it."""

import asyncio
import hashlib
import json
import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from threading import Thread
from typing import Any

from pydantic import BaseModel, ValidationError

from fleet_memory.episodes.episode import Episode, ProviderDownError
from harness_policy.times import SECOND

_PATIENCE_SECONDS = 60.0
"""For starting, recording and forgetting. Only a background job waits for those."""
_RETRY_AFTER = 30 * SECOND


class _Recalled(BaseModel):
    id: str
    text: str


class _Answer(BaseModel):
    episodes: list[_Recalled]


class ExternalEpisodes:
    """A provider that is an MCP server. Once it has died or hung, calls fail at once until `connect`."""

    def __init__(self, command: Sequence[str], clock: Callable[[], int]) -> None:
        self.command, self._clock = tuple(command), clock
        self.name = f"mcp-{hashlib.sha256(json.dumps(self.command).encode()).hexdigest()[:16]}"
        self._link: _Link | None = None
        self._retry_at, self._fault = 0, "it has not started yet"
        self.hung_after = 0.0
        """Seconds. A caller that gives up sooner than this leaves the program running."""

    def connect(self) -> None:
        """Start the program, unless it runs or has only just failed."""
        if self._link or self._clock() < self._retry_at:
            return
        link = _Link(self.command)
        try:
            link.ready.result(_PATIENCE_SECONDS)
        except Exception as error:
            raise self._down(link, "it does not start") from error
        self._link = link

    def close(self) -> None:
        if link := self._link:
            self._down(link, "it was stopped")
            link.thread.join(5)

    def record(self, episodes: Sequence[Episode]) -> None:
        self._call("record", {"episodes": [each.model_dump(mode="json") for each in episodes]})

    def recall(self, query: str, repos: Sequence[str], limit: int, seconds: float) -> dict[str, str]:
        result = self._call("recall", {"query": query, "repos": list(repos), "limit": limit}, seconds)
        try:
            if result.structured_content is None:
                answer = _Answer.model_validate_json("".join(getattr(b, "text", "") for b in result.content))
            else:
                answer = _Answer.model_validate(result.structured_content)
        except ValidationError:
            raise ProviderDownError(
                'the episode provider\'s recall gave no {"episodes": [{"id", "text"}]}'
            ) from None
        return {each.id: each.text for each in answer.episodes[:1000]}

    def forget(self, ids: Sequence[str]) -> None:
        self._call("forget", {"ids": list(ids)})

    def _call(self, tool: str, arguments: dict[str, Any], seconds: float = _PATIENCE_SECONDS) -> Any:
        if (link := self._link) is None:
            raise ProviderDownError(f"the episode provider is down: {self._fault}")
        try:
            result = link.call(tool, arguments).result(seconds)
        except TimeoutError:
            fault = f"its {tool} took more than {seconds:g} s"
            if seconds < self.hung_after:
                raise ProviderDownError(f"the episode provider is slow: {fault}") from None
            raise self._down(link, fault) from None
        except Exception as error:
            raise self._down(link, f"its {tool} failed") from error
        if result.is_error:
            raise ProviderDownError(f"the episode provider's {tool} answered with an error")
        return result

    def _down(self, link: "_Link", fault: str) -> ProviderDownError:
        if self._link in (link, None):
            self._link, self._fault, self._retry_at = None, fault, self._clock() + _RETRY_AFTER
        link.end()
        return ProviderDownError(f"the episode provider is down: {fault}")


class _Link:
    """One life of the program."""

    def __init__(self, command: Sequence[str]) -> None:
        self.ready: Future[Any] = Future()
        """Gives the MCP client."""
        self._loop, self._ending = asyncio.new_event_loop(), asyncio.Event()
        self.thread = Thread(target=self._run, args=[command], name="episode-provider", daemon=True)
        self.thread.start()

    def call(self, tool: str, arguments: dict[str, Any]) -> Future[Any]:
        return asyncio.run_coroutine_threadsafe(self.ready.result().call_tool(tool, arguments), self._loop)

    def end(self) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._ending.set)

    def _run(self, command: Sequence[str]) -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(self._hold(command))
        except Exception as error:
            if not self.ready.done():
                self.ready.set_exception(error)

    async def _hold(self, command: Sequence[str]) -> None:
        """Leaving the client ends the program, by force if need be."""
        import anyio
        from mcp import Client, StdioServerParameters
        from mcp.client.stdio import stdio_client

        async def stay() -> None:
            program = StdioServerParameters(command=command[0], args=list(command[1:]))
            # What it prints may quote agents, whose text stays out of the service's log.
            with open(os.devnull, "w") as errors:  # noqa: PTH123
                async with Client(stdio_client(program, errors)) as client:
                    self.ready.set_result(client)
                    await anyio.sleep_forever()

        async with anyio.create_task_group() as group:
            group.start_soon(stay)
            await self._ending.wait()
            group.cancel_scope.cancel()
