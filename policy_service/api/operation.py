"""Marking a method as an operation of the API, and saying who may call it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeVar

ServiceName = Literal["RuleService", "EventService"]
Access = Literal["read", "ingest", "agent", "control", "owner"]
"""
read: changes nothing. ingest: sends run events. agent: what a hook or `exec` calls, on the socket only.
control: the operator's, refused to an agent's processes. owner: as control, but it names files of the
service's machine, so no token reaches it.
"""

Method = TypeVar("Method", bound=Callable[..., object])


@dataclass(frozen=True)
class Operation:
    service: ServiceName
    name: str
    access: Access
    heavy: bool
    """Whether it replays history. Few of those run at once, and live events go before them."""


def operation(
    service: ServiceName, name: str, access: Access, *, heavy: bool = False
) -> Callable[[Method], Method]:
    """The method takes one model, and returns one model or an iterator of them."""

    def mark(method: Method) -> Method:
        method.operation = Operation(service, name, access, heavy)  # type: ignore[attr-defined]
        return method

    return mark
