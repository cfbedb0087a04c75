"""Finding a repository's forge, and opening it."""

import re
import time
from collections.abc import Callable
from typing import Literal, NamedTuple
from urllib.parse import unquote

from pydantic import SecretStr

from aggregates.errors import RefusedError
from aggregates.times import clock
from policy_engine.repo.address import Address
from policy_service.forges.forge import Forge
from policy_service.forges.gitea import Gitea
from policy_service.forges.github import GitHub
from policy_service.forges.rest import Rest

Kind = Literal["gitea", "github"]

_NAME = re.compile(r"(?!\.+$)[\w.-]+", re.ASCII)


class Location(NamedTuple):
    """The first four arguments of `open_forge`."""

    kind: Kind
    api_url: str
    owner: str
    name: str


def locate(remote: str, kind: Kind | None = None, api_url: str | None = None) -> Location:
    """Without `kind`, github.com is GitHub and any other host is Gitea. A local path needs `api_url`."""
    try:
        address = Address.parse(remote)
    except ValueError as error:
        raise RefusedError(f"the remote cannot be used: {error}") from None
    host, site = address.host, _site(address)
    parts = unquote(address.path).strip("/").removesuffix(".git").split("/")
    if len(parts) < 2 or not all(map(_NAME.fullmatch, parts[-2:])):
        raise RefusedError("the remote does not end in OWNER/REPOSITORY, so its forge cannot be found")
    *sub_path, owner, name = parts
    on_github = host in ("github.com", "www.github.com", "ssh.github.com")
    kind = kind or ("github" if on_github else "gitea")
    if api_url:
        api_url = api_url.rstrip("/")
    elif not host:
        raise RefusedError("the remote is a local path, which has no forge; use its URL, or set api_url")
    elif kind == "gitea":
        api_url = "/".join([site, *sub_path])
    elif on_github:
        api_url = "https://api.github.com"
    else:
        api_url = f"https://api.{host}" if host.endswith(".ghe.com") else f"{site}/api/v3"
    if kind == "gitea":
        api_url = api_url.removesuffix("/api/v1") + "/api/v1"
    return Location(kind, api_url, owner, name)


def open_forge(
    kind: Kind,
    api_url: str,
    owner: str,
    name: str,
    token: SecretStr,
    *,
    sleep: Callable[[float], None] = time.sleep,
    now: Callable[[], int] = clock,
    timeout: float = 30,
) -> Forge:
    """`api_url` is the API's root, such as `https://host/api/v1`. Use the result in a `with` statement."""
    if not (_NAME.fullmatch(owner) and _NAME.fullmatch(name)):
        raise RefusedError(f'"{owner}/{name}" is not the name of a repository')
    forge = GitHub if kind == "github" else Gitea
    return forge(Rest(api_url, token, forge.DIALECT, sleep, now, timeout), owner, name)


def _site(address: Address) -> str:
    host = f"[{address.host}]" if ":" in address.host else address.host
    if address.scheme == "ssh":
        return f"https://{host}"  # an SSH port says nothing about the web's
    return f"{address.scheme}://{host}:{address.port}" if address.port else f"{address.scheme}://{host}"
