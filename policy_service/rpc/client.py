"""Calling a service's procedures."""

import queue
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from typing import Any

from connectrpc.client import ConnectClientSync
from connectrpc.errors import ConnectError
from pyqwest import ReadError, RemoteProtocolError, SyncClient, SyncHTTPTransport, WriteError

from harness_policy.errors import RefusedError, UsageError
from harness_policy.files import read_named_file
from harness_policy.models import Model
from policy_service.config.tables import HubConfig
from policy_service.processes import probe
from policy_service.rpc.errors import from_wire
from policy_service.rpc.schema.convert import from_message, method_of, to_message
from policy_service.rpc.schema.procedures import Empty, Procedure

_IDLE_SECONDS = 2
"""Less than the server keeps a connection, so no request is sent on one that is closing."""

_AWAITED = {"Gate", "OpenRun", "SettleRuns", "Brief", "Doctor"}
"""An agent waits for these, or they look for a fault. Others may last while the service shows life."""
_END = object()
_MAX_CA_BYTES = 2**20


class Client:
    """Calls the procedures of a service, on its socket or at a URL."""

    def __init__(
        self,
        address: Path | str,
        token: str | None,
        trusted: bytes | None = None,
        timeout: float | None = None,
    ) -> None:
        """`address` is a Unix socket's path, or a URL. `trusted` is PEM, and replaces the system's."""
        socket = address if isinstance(address, Path) else None
        transport = SyncHTTPTransport(
            uds=socket,
            tls_include_system_certs=str(address).startswith("https:") and not trusted,
            tls_ca_cert=trusted,
            timeout=timeout,
            follow_redirects=False,
            use_system_dns=True,
            pool_idle_timeout=_IDLE_SECONDS,
        )
        self._where = str(address)
        self._headers = {"authorization": f"Bearer {token}"} if token else {}
        self._url, self._http = "http://localhost" if socket else self._where, SyncClient(transport)
        self._client = ConnectClientSync(
            self._url, http_client=self._http, send_compression=None, accept_compression=()
        )

    def call(
        self,
        procedure: Procedure,
        request: Model | None = None,
        on_progress: Callable[[Any], None] | None = None,
    ) -> Any:
        """Takes and returns what the operation's own method does."""
        answers = self._watched(self._answers(procedure, request or Empty()), procedure)
        if procedure.iterates:
            return answers
        result = None
        for answer in answers:
            if isinstance(answer, procedure.result.model):
                result = answer
            elif on_progress:
                on_progress(answer)
        return result

    def _watched(self, answers: Iterator[Any], procedure: Procedure) -> Iterator[Any]:
        """Another thread waits for each answer, so that this one can give up."""
        arrived = SimpleQueue[Any]()

        def fetch() -> None:
            try:
                # A call with one answer is taken to its end at once.
                arrived.put([next(answers, _END)] if procedure.streams else [*answers, _END])
            except Exception as error:
                arrived.put(error)

        while True:
            Thread(target=fetch, daemon=True).start()
            batch = self._wait(arrived, patient=procedure.operation.name not in _AWAITED)
            if isinstance(batch, Exception):
                raise batch
            for answer in batch:
                if answer is _END:
                    return
                yield answer

    def _wait(self, arrived: SimpleQueue[Any], patient: bool) -> Any:
        quiet = probe.SILENCE_SECONDS / 6 if patient else probe.SILENCE_SECONDS
        while True:
            with suppress(queue.Empty):
                return arrived.get(timeout=quiet)
            if not (patient and self._shows_life(probe.SILENCE_SECONDS - quiet)) and arrived.empty():
                raise probe.SilentServiceError(self._where)

    def _shows_life(self, seconds: float) -> bool:
        """Any reply will do. So will a refused or closed connection, since the call then ends by itself."""
        try:
            self._http.get(self._url, self._headers, timeout=seconds)
        except TimeoutError:
            return False
        except (OSError, ReadError, RemoteProtocolError, WriteError):
            pass
        return True

    def _answers(self, procedure: Procedure, request: Model) -> Iterator[Any]:
        method = method_of(procedure)
        try:
            message = to_message(request, procedure.request, method.input)
            size = len(message.to_binary())
        except OverflowError:
            raise UsageError("a number is too large; give one that fits in 64 bits") from None
        if size > procedure.max_request_bytes:
            raise RefusedError(procedure.too_large)
        asked: dict[str, Any] = {"request": message, "method": method, "headers": self._headers}
        with self._translating():
            client = self._client
            for sent in (
                client.execute_server_stream(**asked)
                if procedure.streams
                else [client.execute_unary(**asked)]
            ):
                yield from_message(sent, procedure.response)

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except ConnectError as error:
            raise from_wire(error, self._where) from None


def hub_client(hub: HubConfig, token: str | None, timeout: float | None = None) -> Client:
    trusted = read_named_file(hub.ca_file, _MAX_CA_BYTES).encode() if hub.ca_file else None
    try:
        return Client(hub.url, token, trusted, timeout)
    except (RuntimeError, ValueError):
        raise RefusedError(
            f"{hub.ca_file} holds no usable certificate; give hub.ca_file one as PEM"
        ) from None
