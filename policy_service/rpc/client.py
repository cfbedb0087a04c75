"""Calling a service's procedures."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from connectrpc.client import ConnectClientSync
from connectrpc.errors import ConnectError
from pyqwest import SyncClient, SyncHTTPTransport

from aggregates.errors import RefusedError, UsageError
from aggregates.model import Model
from policy_service.rpc.errors import from_wire
from policy_service.rpc.schema.convert import from_message, to_message
from policy_service.rpc.schema.methods import method_of
from policy_service.rpc.schema.procedures import Empty, Procedure

_IDLE_SECONDS = 2
"""Less than the server keeps a connection, so no request is sent on one that is closing."""


class Client:
    def __init__(self, address: Path | str, token: str | None) -> None:
        """`address` is a Unix socket's path, or a URL."""
        socket = address if isinstance(address, Path) else None
        transport = SyncHTTPTransport(
            uds=socket,
            tls_include_system_certs=str(address).startswith("https:"),
            follow_redirects=False,
            use_system_dns=True,
            pool_idle_timeout=_IDLE_SECONDS,
        )
        self._where = str(address)
        self._headers = {"authorization": f"Bearer {token}"} if token else {}
        self._client = ConnectClientSync(
            "http://localhost" if socket else self._where,
            http_client=SyncClient(transport),
            send_compression=None,
            accept_compression=(),
        )

    def call(
        self,
        procedure: Procedure,
        request: Model | None = None,
        on_progress: Callable[[Any], None] | None = None,
    ) -> Any:
        """Takes and returns what the operation's own method does."""
        answers = self._answers(procedure, request or Empty())
        if procedure.iterates:
            return answers
        result = None
        for answer in answers:
            if isinstance(answer, procedure.result.model):
                result = answer
            elif on_progress:
                on_progress(answer)
        return result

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
