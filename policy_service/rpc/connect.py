"""How a caller reaches the API: in this process, or in a service."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import urlsplit

from harness_policy.errors import RefusedError, UsageError
from policy_service.api.groups import Api
from policy_service.config.access import client_token
from policy_service.config.home import Home
from policy_service.processes.probe import service_answers
from policy_service.runtime.workspace import Workspace

if TYPE_CHECKING:
    from policy_service.rpc.client import Client


class RemoteApi:
    """A stand-in for `Api` whose operations run in a service."""

    def __init__(self, local: Api, server: str | None, token_file: Path | None) -> None:
        """With no `server`, this machine's service is meant."""
        self.workspace: Workspace = local.workspace
        self._local = local
        self._address = self.workspace.home.socket if server is None else _checked_url(server)
        self._token = None if server is None else client_token(token_file)

    def __getattr__(self, group: str) -> "_Group":
        return _Group(partial(self._method, group))

    @cached_property
    def _client(self) -> "Client":
        from policy_service.rpc.client import Client, hub_client

        hub = None
        if isinstance(self._address, str):
            with suppress(RefusedError):  # Another machine's service answers despite a faulty policy.toml.
                hub = self.workspace.config.hub
        if hub and hub.url.rstrip("/") == self._address:
            return hub_client(hub, self._token)
        return Client(self._address, self._token)

    def _method(self, group: str, name: str) -> Callable[..., Any]:
        method: Any = getattr(getattr(self._local, group), name)
        is_near = isinstance(self._address, Path)
        if is_near and method.operation.offline:
            return method  # type: ignore[no-any-return]
        from policy_service.rpc.schema.procedures import procedure_of

        call = partial(self._client.call, procedure_of(group, method.__func__))
        if is_near and (group, name) == ("events", "ingest"):
            from policy_service.rpc.ingest import ingest_through

            return partial(ingest_through, call, self.workspace.home.state_folder)
        return call


@dataclass(frozen=True)
class _Group:
    _method: Callable[[str], Callable[..., Any]]

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return self._method(name)


def _checked_url(server: str) -> str:
    """No message quotes it, since it may hold a password."""
    with suppress(ValueError):
        url = urlsplit(server)
        is_plain = server.isascii() and server.isprintable() and not set(server) & set("@?# ")
        if url.scheme in ("http", "https") and url.hostname and url.port != 0 and is_plain:
            return url.geturl().rstrip("/")
    raise UsageError("--server takes a URL such as https://policy.example:7411, with no login or query in it")


def connect(
    *,
    home: Home | None = None,
    snapshot: Path | None = None,
    server: str | None = None,
    token_file: Path | None = None,
) -> Api:
    """The service at the URL `server`, else the snapshot, else this machine's service, else its store.

    The token for `server` is in `token_file`, or else in HARNESS_POLICY_TOKEN.
    """
    local = Api(Workspace(home or Home.of_user(), snapshot))
    if server is not None and snapshot:
        raise UsageError("--server and --journal each name a journal to read; give one")
    if token_file and server is None:
        raise UsageError("--token-file is for a service on another machine; give its URL with --server")
    if server is None and (snapshot or not service_answers(local.workspace.home)):
        return local

    return cast(Api, RemoteApi(local, server, token_file))
