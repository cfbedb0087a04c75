"""`[server]` in policy.toml."""

import re
from contextlib import suppress
from ipaddress import ip_address
from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from aggregates.model import Model
from policy_service.caller import Tier
from policy_service.config_values import UserPath

_ADDRESS = re.compile(r"(?:\[([0-9a-fA-F:.]+)\]|([A-Za-z0-9.-]+)):([0-9]{1,5})")


class TokenConfig(Model):
    file: UserPath
    tier: Tier
    harnesses: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _lists_names_to_ingest(self) -> Self:
        if (self.tier == "ingest") != bool(self.harnesses):
            raise ValueError(
                'a token of the tier "ingest", and no other, lists the harnesses that it may send for'
            )
        return self


class ServerConfig(Model):
    listen: str | None = None
    tls_cert: UserPath | None = None
    tls_key: UserPath | None = None
    allow_plaintext: Annotated[bool, Field(strict=True)] = False
    tokens: dict[str, TokenConfig] = Field(default_factory=dict)

    @property
    def address(self) -> tuple[str, int]:
        return _address(self.listen or "")

    @field_validator("listen")
    @classmethod
    def _is_an_address(cls, listen: str) -> str:
        _address(listen)
        return listen

    @model_validator(mode="after")
    def _keeps_tokens_secret(self) -> Self:
        if (self.tls_cert is None) != (self.tls_key is None):
            raise ValueError("give both tls_cert and tls_key")
        if self.listen and not (self.tls_cert or self.allow_plaintext or _is_loopback(self.address[0])):
            raise ValueError(
                "tokens would cross the network in the clear; give tls_cert and tls_key, or set "
                "allow_plaintext = true if the network itself is encrypted"
            )
        return self


def _address(listen: str) -> tuple[str, int]:
    if not (found := _ADDRESS.fullmatch(listen)) or int(found[3]) > 65535:
        raise ValueError('give a host and a port, such as "127.0.0.1:7411" or "[::1]:7411"')
    return found[1] or found[2], int(found[3])


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"
