"""Telling who is calling: by the peer's process on the socket, and by a bearer token on TCP."""

import asyncio
import hashlib
import hmac
import logging
import socket
import struct
import sys
from typing import Any

from connectrpc.code import Code
from connectrpc.errors import ConnectError
from uvicorn.protocols.http.h11_impl import H11Protocol

from harness_policy.errors import RefusedError
from policy_service.config.access import Caller, read_token
from policy_service.config.tables import ServerConfig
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
                tier=entry.tier, harnesses=entry.harnesses if entry.tier == "ingest" else None
            )
    return known, faults
