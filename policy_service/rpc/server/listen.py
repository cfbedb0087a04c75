"""Listening on the Unix socket, and on TCP if policy.toml says so."""

import asyncio
import logging
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from harness_policy.errors import RefusedError
from policy_service.config.home import Home
from policy_service.config.tables import ServerConfig
from policy_service.processes.probe import service_answers
from policy_service.rpc.server.calls import Calls
from policy_service.rpc.server.gate import Bearers, PeerProtocol, RequestFilter, peer
from policy_service.runtime.service import Service

_log = logging.getLogger(__name__)

MAX_SOCKET_PATH_BYTES = 103
"""What macOS allows. Linux allows four more."""
MAX_TCP_CONNECTIONS = 256
"""Half of `MAX_CALLS`, so that the network cannot crowd out hooks."""
MAX_IDLE_SECONDS = 10
_BACKLOG = 1024
_GRACE_SECONDS = 2


@contextmanager
def serving(service: Service) -> Iterator[tuple[str, int] | None]:
    """Answer calls, in other threads, until the block ends. Gives the TCP address, if there is one."""
    calls, settings, address = Calls(), service.config.server, None
    with ExitStack() as stack:
        stack.callback(calls.finish, _GRACE_SECONDS)
        servers = [
            (
                _server(RequestFilter(service, calls, peer), http=PeerProtocol),
                stack.enter_context(_unix(service.home)),
            )
        ]
        if settings.listen:
            try:
                server = _tcp_server(RequestFilter(service, calls, Bearers(service)), settings)
                listener = stack.enter_context(_tcp(settings))
                servers.append((server, listener))
                address = listener.getsockname()[:2]
            except RefusedError as error:
                # The user's [server] must not keep the manager's rules from acting.
                if not service.config.mandated:
                    raise
                _log.error("started without [server]", extra={"cause": str(error)})

        async def serve() -> None:
            await asyncio.gather(*(server.serve([listener]) for server, listener in servers))

        thread = threading.Thread(target=lambda: asyncio.run(serve()), name="api", daemon=True)
        thread.start()
        try:
            yield address
        finally:
            for server, _ in servers:
                server.should_exit = True
            thread.join()


def _server(gate: RequestFilter, **options: Any) -> uvicorn.Server:
    config = uvicorn.Config(
        gate,
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        backlog=_BACKLOG,
        timeout_graceful_shutdown=_GRACE_SECONDS,
        **options,
    )
    config.load()
    return uvicorn.Server(config)


class _ImpatientProtocol(H11Protocol):
    """uvicorn waits for a request's headers for ever, so silent peers would use up the connections."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._await_request()

    def on_response_complete(self) -> None:
        self._await_request()
        super().on_response_complete()

    def _await_request(self) -> None:
        latest = self.cycle

        def give_up() -> None:
            if self.cycle is latest:
                self.transport.close()

        self.loop.call_later(MAX_IDLE_SECONDS, give_up)


def _tcp_server(gate: RequestFilter, settings: ServerConfig) -> uvicorn.Server:
    tls = {"ssl_certfile": settings.tls_cert, "ssl_keyfile": settings.tls_key}
    try:
        # uvicorn refuses the connection that reaches its limit.
        return _server(gate, http=_ImpatientProtocol, limit_concurrency=MAX_TCP_CONNECTIONS + 1, **tls)
    except OSError as error:
        raise RefusedError(
            f"cannot use {settings.tls_cert} and {settings.tls_key} ({error.strerror}); give tls_cert a "
            "certificate and tls_key its key, both as PEM and with no passphrase"
        ) from None


@contextmanager
def _unix(home: Home) -> Iterator[socket.socket]:
    path = home.socket
    if len(os.fsencode(path)) > MAX_SOCKET_PATH_BYTES:
        raise RefusedError(
            f"the path {path} is too long for a socket ({MAX_SOCKET_PATH_BYTES} bytes at most); set "
            "HARNESS_POLICY_HOME or XDG_STATE_HOME to a shorter one, which may be a symbolic link"
        )
    if service_answers(home):
        raise RefusedError(f"a service is already running at {path}")
    path.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path))
        try:
            path.chmod(0o600)  # Nobody can connect before `listen`.
            listener.listen(_BACKLOG)
            yield listener
        finally:
            path.unlink(missing_ok=True)


def _tcp(settings: ServerConfig) -> socket.socket:
    host, port = settings.address
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        raise RefusedError(
            f"cannot listen on {settings.listen} ({error.strerror}); change listen under [server]"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
