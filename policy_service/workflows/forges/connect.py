"""Finding a repository's forge and opening it, with the ways in which Gitea and GitHub differ."""

import re
import time
from collections.abc import Callable
from typing import Literal, NamedTuple
from urllib.parse import unquote

from pydantic import SecretStr

from harness_policy.errors import RefusedError
from harness_policy.times import clock
from policy_service.config.address import Address
from policy_service.workflows.forges.forge import Forge, Json
from policy_service.workflows.forges.rest import Dialect, ForgeError, Rest

_FIRST_PUSH_SECONDS = 8


class Gitea(Forge):
    """A repository on Gitea."""

    DIALECT = Dialect(headers={"Accept": "application/json"}, page_size={"limit": 50})
    _OLDEST_FIRST = {"sort": "oldest"}
    _LAST_CHANGED_FIRST = {"sort": "recentupdate"}

    def _login(self) -> str:
        try:
            return str(self._rest.call("GET", "user")["login"])
        except ForgeError as error:
            if error.status != 403:
                raise
            scopes = "read:user, write:repository and write:issue"
            raise ForgeError(f"the token may not ask who it is; give it the scopes {scopes}", 403) from None

    def _listed(self, state: str) -> list[Json]:
        """An empty repository answers 404, and one counts as empty for some seconds after its first push."""
        try:
            return super()._listed(state)
        except ForgeError as error:
            if error.status != 404:
                raise
        for _ in range(_FIRST_PUSH_SECONDS):
            if not self._rest.call("GET", self._repo)["empty"]:
                return super()._listed(state)
            self._rest.sleep(1)
        return []

    def _branch(self, head: Json) -> str:
        # `ref` turns into refs/pull/N/head once the branch is deleted.
        return str(head["label"])

    def _line_comments(self, number: int, reviews: list[Json]) -> list[Json]:
        return [
            comment
            for review in reviews
            if review.get("comments_count")
            for comment in self._rest.call(
                "GET", f"{self._repo}/pulls/{number}/reviews/{review['id']}/comments"
            )
        ]

    def _attach_label(self, number: int, name: str) -> bool:
        # By id, since a name attaches every label that has it. But only a name reaches an organisation's
        # label, and an unknown one is dropped in silence.
        label = self._label(name)
        if not label and self._post_label(number, name, name):
            return True
        return self._post_label(number, name, (label or self._create_label(name, "#ededed"))["id"])


class GitHub(Forge):
    """A repository on GitHub."""

    DIALECT = Dialect(
        headers={"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"},
        page_size={"per_page": 100},
    )
    _OLDEST_FIRST = {"sort": "created", "direction": "asc"}
    _LAST_CHANGED_FIRST = {"sort": "updated", "direction": "desc"}

    def _login(self) -> str | None:
        try:
            return str(self._rest.call("GET", "user")["login"])
        except ForgeError as error:
            if error.status != 403:
                raise
            return None

    def _branch(self, head: Json) -> str:
        return str(head["ref"])

    def _line_comments(self, number: int, reviews: list[Json]) -> list[Json]:
        return self._rest.pages(f"{self._repo}/pulls/{number}/comments")

    def _attach_label(self, number: int, name: str) -> bool:
        label = self._label(name) or self._create_label(name, "ededed")
        return self._post_label(number, name, label["name"])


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
    kind = kind or ("github" if address.is_on_github else "gitea")
    if api_url:
        api_url = api_url.rstrip("/")
    elif not host:
        raise RefusedError("the remote is a local path, which has no forge; use its URL, or set api_url")
    elif kind == "gitea":
        api_url = "/".join([site, *sub_path])
    elif address.is_on_github:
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
