"""Where each request enters: who sent it and how large it is are settled before its body is read.

A caller is known by the peer's process on the socket, and by a bearer token on TCP.
"""

import asyncio
import hashlib
import hmac
import json
import logging
import socket
import struct
import sys
from collections.abc import Awaitable, Callable
from functools import cache
from typing import Any

from connectrpc.code import Code
from connectrpc.errors import ConnectError
from uvicorn.protocols.http.h11_impl import H11Protocol

from harness_policy.errors import RefusedError
from policy_service.api.operation import DeniedError, check_tier
from policy_service.config.access import Caller, read_token
from policy_service.config.tables import ServerConfig
from policy_service.rpc.errors import to_wire
from policy_service.rpc.schema.procedures import Procedure, all_procedures
from policy_service.rpc.server.calls import CALLER, Calls, ProcedureApp
from policy_service.runtime.service import Service

_log = logging.getLogger(__name__)

_SOL_LOCAL, _LOCAL_PEERPID = 0, 2


class PeerProtocol(H11Protocol):
    """Notes the process at the other end of a Unix socket."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        connection = transport.get_extra_info("socket")
        try:
            if sys.platform == "darwin":
                pid = connection.getsockopt(_SOL_LOCAL, _LOCAL_PEERPID)
            else:
                pid, _, _ = struct.unpack(
                    "iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
                )
        except OSError:
            transport.abort()
            return
        self.app_state = {"pid": pid}


def peer(scope: dict[str, Any]) -> Caller:
    return Caller(pid=scope["state"]["pid"])


class Bearers:
    """Tells which caller a bearer token stands for.

    The token files are read at the start, and again after each reload.
    """

    def __init__(self, service: Service) -> None:
        self._service, self._config = service, service.config.server
        self._known, faults = _read(self._config)
        if faults:
            raise RefusedError("\n".join(faults))

    def __call__(self, scope: dict[str, Any]) -> Caller:
        if self._service.config.server is not self._config:
            self._config = self._service.config.server
            self._known, faults = _read(self._config)
            for fault in faults:
                _log.error("token withdrawn", extra={"cause": fault})
        scheme, _, token = dict(scope["headers"]).get(b"authorization", b"").partition(b" ")
        digest = hashlib.sha256(token.strip()).digest()
        matches = [caller for known, caller in self._known.items() if hmac.compare_digest(known, digest)]
        if scheme.lower() != b"bearer" or not matches:
            raise ConnectError(
                Code.UNAUTHENTICATED,
                "the token is missing or wrong; use one that [server.tokens] lists there",
            )
        return matches[0]


def _read(config: ServerConfig) -> tuple[dict[bytes, Caller], list[str]]:
    known: dict[bytes, Caller] = {}
    seen, faults = set(), []
    for name, entry in config.tokens.items():
        try:
            digest = hashlib.sha256(read_token(entry.file).encode()).digest()
        except RefusedError as error:
            faults.append(f"[server.tokens.{name}]: {error}")
            continue
        if digest in seen:
            known.pop(digest, None)
            faults.append(f"[server.tokens.{name}]: another entry has the same token; give each its own")
        else:
            seen.add(digest)
            known[digest] = Caller(
                tier=entry.tier,
                harnesses=entry.harnesses if entry.tier == "ingest" else None,
                machine=name if entry.tier == "member" else "",
            )
    return known, faults


_Send = Callable[[Any], Awaitable[None]]

_METRICS = "/metrics"
_STATUS = {
    Code.UNAUTHENTICATED: 401,
    Code.PERMISSION_DENIED: 403,
    Code.UNIMPLEMENTED: 404,
    Code.RESOURCE_EXHAUSTED: 429,
}
_STREAM = b"application/connect+"
_ENVELOPE_BYTES = 5
_END_OF_STREAM = b"\x02"


class RequestFilter:
    """The ASGI application that identifies each caller, and routes or refuses its request."""

    def __init__(self, service: Service, calls: Calls, identify: Callable[[dict[str, Any]], Caller]) -> None:
        self._service, self._calls, self._identify = service, calls, identify
        self._procedures = {procedure.path: procedure for procedure in all_procedures()}
        self._app = cache(lambda path: ProcedureApp(service, calls, self._procedures[path]))

    async def __call__(self, scope: Any, receive: Any, send: _Send) -> None:
        path, headers = scope["path"], dict(scope["headers"])
        try:
            caller = self._identify(scope)
            if path == _METRICS:
                await self._send_metrics(caller, send)
                return
            if path not in self._procedures:
                raise ConnectError(
                    Code.UNIMPLEMENTED, "there is no such procedure; docs/reference/api.md lists them"
                )
            _admit(caller, self._procedures[path], int(headers.get(b"content-length", 0)))
            app = self._app(path)
        except (ConnectError, DeniedError, LookupError) as error:
            await _refuse(to_wire(error, path), headers.get(b"content-type", b""), send)
            return
        CALLER.set(caller)
        await app(scope, receive, send)

    async def _send_metrics(self, caller: Caller, send: _Send) -> None:
        if caller.tier:
            check_tier(caller.tier, "read", _METRICS)
        texts = self._calls.start(_METRICS, lambda out: out.put(self._service.metrics.text()), heavy=False)
        (text,) = [each async for each in texts]
        await _respond(send, 200, b"text/plain; version=0.0.4; charset=utf-8", text.encode())


def _admit(caller: Caller, procedure: Procedure, size: int) -> None:
    if caller.tier:
        check_tier(caller.tier, procedure.operation.access, procedure.operation.name)
    if size > procedure.max_request_bytes + procedure.streams * _ENVELOPE_BYTES:
        raise ConnectError(Code.RESOURCE_EXHAUSTED, procedure.too_large)


async def _refuse(error: ConnectError, content_type: bytes, send: _Send) -> None:
    said = {"code": error.code.value, "message": error.message}
    if content_type in (_STREAM + b"proto", _STREAM + b"json"):
        end = json.dumps({"error": said}).encode()
        await _respond(send, 200, content_type, _END_OF_STREAM + len(end).to_bytes(4) + end)
    else:
        await _respond(send, _STATUS.get(error.code, 500), b"application/json", json.dumps(said).encode())


async def _respond(send: _Send, status: int, content_type: bytes, body: bytes) -> None:
    headers = [(b"content-type", content_type), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
