"""The API's operations as remote procedures."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from inspect import getdoc, getmembers
from typing import Any, get_args, get_origin, get_type_hints

from harness_policy.models import Model
from policy_service.api.groups import Api, group_class
from policy_service.api.operation import Operation
from policy_service.rpc.schema.shapes import Choice, Record, record_of

PACKAGE = "harness_policy.v1"

MAX_REQUEST_BYTES = 4 * 2**20
MAX_HEAVY_REQUEST_BYTES = 32 * 2**20
"""A review carries a whole policy repo, with its evidence."""
_MAX_HOOK_REQUEST_BYTES = 200 * 2**20
"""The hook's largest input, escaped once more. Only the socket takes this call."""


class Empty(Model):
    """The request of a procedure that needs none."""


@dataclass(frozen=True)
class Procedure:
    """An operation with the shapes of its messages."""

    group: str
    method: str
    operation: Operation
    summary: str
    request: Record
    result: Record
    progress: Record | None
    """Such a procedure streams its progress, and then its result."""
    iterates: bool

    @property
    def service(self) -> str:
        return f"{PACKAGE}.{self.operation.service}"

    @property
    def path(self) -> str:
        return f"/{self.service}/{self.operation.name}"

    @property
    def streams(self) -> bool:
        return self.iterates or self.progress is not None

    @property
    def response(self) -> Record | Choice:
        return Choice((self.progress, self.result)) if self.progress else self.result

    @property
    def max_request_bytes(self) -> int:
        if self.operation.name == "AnswerHook":
            return _MAX_HOOK_REQUEST_BYTES
        return MAX_HEAVY_REQUEST_BYTES if self.operation.heavy else MAX_REQUEST_BYTES

    @property
    def too_large(self) -> str:
        return f"the request is larger than {self.max_request_bytes // 2**20} MiB; send less at a time"


@cache
def procedure_of(group: str, function: Callable[..., Any]) -> Procedure:
    hints = get_type_hints(function)
    result, on_progress = hints.pop("return"), hints.pop("on_progress", None)
    (request,) = hints.values() or [Empty]
    iterates = get_origin(result) is not None
    # The hint is `Callable[[Progress], None] | None`.
    progress = get_args(get_args(on_progress)[0])[0][0] if on_progress else None
    return Procedure(
        group=group,
        method=function.__name__,
        operation=function.operation,  # type: ignore[attr-defined]
        summary=getdoc(function) or "",
        request=record_of(request),
        result=record_of(get_args(result)[0] if iterates else result),
        progress=record_of(progress) if progress else None,
        iterates=iterates,
    )


def all_procedures() -> list[Procedure]:
    """This imports the whole API."""
    found: dict[str, Procedure] = {}
    for procedure in _marked():
        if (other := found.setdefault(procedure.path, procedure)) is not procedure:
            raise ValueError(f"{other.method} and {procedure.method} are both {procedure.path}")
    return [found[path] for path in sorted(found)]


def _marked() -> Iterator[Procedure]:
    for group in Api.__annotations__:
        for _, function in getmembers(group_class(group), lambda each: hasattr(each, "operation")):
            yield procedure_of(group, function)
