"""What a git remote's address says."""

import re
from dataclasses import dataclass
from ipaddress import ip_address
from typing import Literal, Self, cast
from urllib.parse import urlsplit

Scheme = Literal["https", "http", "ssh", "file"]

_SCP_LIKE = re.compile(r"(?:(?P<user>[^@/:]+)@)?(?P<host>[^@/:]+):(?P<path>[^@]+)")
_FORMS = "use https://HOST/OWNER/REPO.git, git@HOST:OWNER/REPO.git, or a path that starts with / or ~/"


@dataclass(frozen=True)
class Address:
    """A git remote's address, in parts."""

    scheme: Scheme
    path: str
    host: str = ""
    port: int | None = None
    user: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        """The ValueError never quotes `text`, which may hold a secret."""
        if text.startswith("/") and text.isprintable():
            return cls("file", text)
        if re.search(r"\s", text) or not text.isprintable():
            raise ValueError(f"the address holds a space or a control character; {_FORMS}")
        if "://" not in text and (found := _SCP_LIKE.fullmatch(text)):
            return cls("ssh", found["path"], found["host"].lower(), user=found["user"] or "")
        if re.match(r"\w+://[^/]*:[^/]*@|https?://.*[@?#]", text, re.IGNORECASE):
            raise ValueError(
                "the address holds a user name, password or query; remove that, and keep the token in a "
                "file that credential_file names"
            )
        try:
            parts = urlsplit(text)
            port = parts.port
        except ValueError:
            raise ValueError(f"the address has a faulty host or port; {_FORMS}") from None
        if not text.startswith(("https://", "http://", "ssh://", "file:///")) or not (
            parts.hostname or parts.scheme == "file"
        ):
            raise ValueError(_FORMS)
        return cls(cast(Scheme, parts.scheme), parts.path, parts.hostname or "", port, parts.username or "")

    @property
    def is_on_github(self) -> bool:
        return self.host in ("github.com", "www.github.com", "ssh.github.com")

    @property
    def may_carry_token(self) -> bool:
        """Whether nobody on the network could read a token sent there."""
        return self.scheme == "https" or (self.scheme == "http" and is_loopback(self.host))


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
