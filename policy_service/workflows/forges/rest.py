"""JSON over HTTP with a token: paging, rate limits and bounded retries. The token goes to one origin only."""

import re
import ssl
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar, cast

import httpx2
from pydantic import SecretStr

from harness_policy.errors import RefusedError
from harness_policy.text import clipped, printable
from harness_policy.times import SECOND, to_micros
from policy_service.config.address import Address, Scheme

_BACKOFF = (1, 3, 9)
"""Seconds before each repeat."""
_LONGEST_WAIT = 120
_MAX_REDIRECTS = 3
_MAX_PAGES = 400
_ERROR_NUMBER = re.compile(r"\[Errno -?\d+\] ")
_REMEDIES = {
    401: "the token is wrong or has expired",
    403: "the token or its user lacks a permission",
    404: "it does not exist, or the token's user cannot see it",
}
_CHECK_IT = "check its address, and that the forge is up"
_TRUST_IT = "for a private authority, set SSL_CERT_FILE to its certificate"

_Made = TypeVar("_Made")


class ForgeError(RefusedError):
    """A forge refused a request, or could not be reached."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status
        """The HTTP status, or 0 when there was no usable answer or the rate limit was reached."""


class _UncertainError(ForgeError):
    """The forge may or may not have acted, and may do better next time."""


@dataclass(frozen=True)
class Dialect:
    """The headers and the paging parameters that one kind of forge wants."""

    headers: Mapping[str, str]
    page_size: Mapping[str, int]


class Rest:
    """A client of a forge's JSON API."""

    def __init__(
        self,
        api_url: str,
        token: SecretStr,
        dialect: Dialect,
        sleep: Callable[[float], None],
        now: Callable[[], int],
        timeout: float,
    ) -> None:
        self._root = _checked_root(api_url)
        # An HTTP library quotes a header that it cannot send.
        if not re.fullmatch(r"[!-~]+", token.get_secret_value()):
            raise RefusedError("the forge token is empty, or holds a space or a character that no token has")
        self._token, self._dialect, self.sleep, self._now = token, dialect, sleep, now
        self._has_answered = False
        is_https = self._root.scheme == "https"
        try:
            self._client = httpx2.Client(
                base_url=self._root,
                headers={
                    "Authorization": f"Bearer {token.get_secret_value()}",
                    "User-Agent": "harness-policy",
                    **dialect.headers,
                },
                timeout=timeout,
                # A proxy from the environment would carry plain HTTP, and the token, off this machine.
                trust_env=is_https,
                # Loading the certificates is slow, so for plain HTTP it trusts none.
                verify=is_https or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            )
        except (ImportError, ValueError, httpx2.InvalidURL):  # Their words may quote a proxy's password.
            raise RefusedError(
                "HTTPS_PROXY, HTTP_PROXY, ALL_PROXY or NO_PROXY cannot be used; a proxy must be like "
                "http://HOST:PORT, and not SOCKS"
            ) from None
        except OSError as error:
            raise RefusedError(f"SSL_CERT_FILE names no file of certificates ({error.strerror})") from None

    def close(self) -> None:
        self._client.close()

    def call(self, method: str, path: str, body: object = None) -> Any:
        """For a request that does no harm when it is repeated."""
        return self._json(self._repeating(lambda: self._send(method, path, body)))

    def create(self, path: str, body: object, find: Callable[[], Any]) -> Any:
        """POST something that must exist once. After a failure, `find` says whether it was made anyway."""

        def attempt() -> Any:
            try:
                return self._json(self._send("POST", path, body))
            except ForgeError as error:
                if isinstance(error, _UncertainError):
                    self.sleep(_BACKOFF[0])  # the forge may still be working on it
                elif error.status not in (409, 422):
                    raise
                if made := find():
                    return made
                raise

        return self._repeating(attempt)

    def pages(
        self, path: str, is_last: Callable[[Any], bool] = lambda _: False, /, **query: str
    ) -> list[Any]:
        """Every item of a list, or up to the page whose final item `is_last`.

        A `Link` header only says that there is more: its address is never used.
        """
        items: dict[int, Any] = {}
        for number in range(1, _MAX_PAGES + 1):
            url = str(httpx2.URL(path, params={**query, **self._dialect.page_size, "page": number}))
            response = self._repeating(lambda: self._send("GET", url, None))  # noqa: B023
            page = self._json(response) or []
            items |= {item["id"]: item for item in page if item}
            total = int(response.headers.get("x-total-count", 0))
            is_complete = "next" not in response.links and len(items) >= total
            if not page or is_complete or (page[-1] and is_last(page[-1])):
                return list(items.values())
        raise ForgeError(f"{self._root.host} lists more than {_MAX_PAGES} pages at {path}")

    def _repeating(self, attempt: Callable[[], _Made]) -> _Made:
        for pause in _BACKOFF:
            with suppress(_UncertainError):
                return attempt()
            self.sleep(pause)
        return attempt()

    def _send(self, method: str, path: str, body: object) -> httpx2.Response:
        """A request that the rate limit turned away was not acted on, so any kind may be sent again."""
        response = self._exchange(method, path, body)
        for _ in _BACKOFF:
            wait = self._rate_limit_wait(response)
            if wait is None or wait > _LONGEST_WAIT:
                break
            self.sleep(wait)
            response = self._exchange(method, path, body)
        if (wait := self._rate_limit_wait(response)) is not None:
            raise ForgeError(f"{self._root.host} is limiting requests; try again in {wait:,.0f} seconds")
        if response.is_success:
            return response
        status = response.status_code
        answer = f"{self._root.host} answered {status} to {method} {path.partition('?')[0]}"
        said = "; ".join(filter(None, [answer, self._clean(_explanation(response)), _REMEDIES.get(status)]))
        raise (_UncertainError if response.is_server_error else ForgeError)(said, status)

    def _exchange(self, method: str, path: str, body: object) -> httpx2.Response:
        """Follows a renamed repository's redirects."""
        request = self._client.build_request(method, path, json=body)
        for _ in range(_MAX_REDIRECTS + 1):
            try:
                response = self._client.send(request)
            except (httpx2.HTTPError, httpx2.InvalidURL) as error:
                cause = self._clean(_ERROR_NUMBER.sub("", str(error)) or type(error).__name__)
                remedy = _TRUST_IT if "CERTIFICATE_VERIFY_FAILED" in cause else _CHECK_IT
                said = f"no answer from {self._root}: {cause}; {remedy}"
                # A forge that has answered may be restarting; one that never has is not worth the wait.
                is_down = isinstance(error, httpx2.ConnectError) and not self._has_answered
                raise (ForgeError if is_down else _UncertainError)(said) from None
            self._has_answered = True
            if not response.next_request:
                return response
            target = response.next_request.url
            if (target.scheme, target.netloc) != (self._root.scheme, self._root.netloc):
                elsewhere = self._clean(f"{target.scheme}://{target.netloc.decode()}")
                raise ForgeError(
                    f"{self._root} redirects to {elsewhere}, where the token is not sent; "
                    "if the forge has moved, correct its address"
                )
            request = self._client.build_request(method, target, json=body)
        raise ForgeError(f"{self._root} redirects more than {_MAX_REDIRECTS} times")

    def _rate_limit_wait(self, response: httpx2.Response) -> float | None:
        """Seconds, or None if this is no rate limit."""
        if response.status_code not in (403, 429):
            return None
        headers, now = response.headers, self._now() / SECOND
        with suppress(KeyError, ValueError, TypeError, OverflowError):
            after = headers["retry-after"]
            moment = now + int(after) if after.isdigit() else to_micros(parsedate_to_datetime(after)) / SECOND
            return max(1, round(moment - now))
        with suppress(KeyError, ValueError, OverflowError):
            if headers["x-ratelimit-remaining"] == "0":
                return max(1, int(headers["x-ratelimit-reset"]) - now + 1)
        return 60 if response.status_code == 429 or "rate limit" in _explanation(response).lower() else None

    def _json(self, response: httpx2.Response) -> Any:
        try:
            return response.json() if response.content else None
        except ValueError:
            raise ForgeError(f"{self._root} does not answer in JSON; check the API's address") from None

    def _clean(self, foreign: str) -> str:
        return printable(clipped(foreign.replace(self._token.get_secret_value(), "[token]"), 300))


def _checked_root(api_url: str) -> httpx2.URL:
    try:
        url = httpx2.URL(api_url)
    except httpx2.InvalidURL:
        url = httpx2.URL()
    if url.scheme not in ("http", "https") or not url.host or url.userinfo or url.query:
        raise RefusedError("the forge's API address must be like https://HOST/PATH, with no user or query")
    if not Address(cast(Scheme, url.scheme), url.path, url.host).may_carry_token:
        raise RefusedError(f"the token is not sent to {url.host} over plain http; use https")
    return url


def _explanation(response: httpx2.Response) -> str:
    with suppress(ValueError, AttributeError, TypeError):
        fault = response.json()
        details = [
            each.get("message") if isinstance(each, dict) else each for each in fault.get("errors") or ()
        ]
        return ": ".join(filter(None, [fault.get("message"), *details]))
    return ""
