"""Marking a method as an operation of the API, and deciding who may call it."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from typing import Any, Literal, TypeVar, cast

from aggregates.admission import despite_failing_rules
from harness_policy.errors import RefusedError
from policy_service.config.access import Tier
from policy_service.config.home import Home
from policy_service.runtime.workspace import Workspace

ServiceName = Literal["RuleService", "EventService", "GraphService", "FactService", "MemoryService"]
Access = Literal["read", "gate", "ingest", "agent", "control", "owner", "member"]
"""
read: changes nothing. ingest: sends run events. agent: what a hook or `exec` calls, on the socket only.
control: the operator's, refused to an agent's processes. owner: as control, but it names files of the
service's machine, so no token reaches it. gate: as read, and open to an ingest token for its own harnesses.
member: what a member's service asks of its hub.
"""

Method = TypeVar("Method", bound=Callable[..., object])

_REACH: dict[Tier, tuple[Access, ...]] = {
    "read": ("read", "gate"),
    "ingest": ("ingest", "gate"),
    "control": ("read", "gate", "ingest", "control"),
    "member": ("member",),
}
_nested = ContextVar("nested", default=False)


class DeniedError(RefusedError):
    """The caller has no right to do this."""


@dataclass(frozen=True)
class Operation:
    """What `operation` records of a method: its name on the wire, and who may call it."""

    service: ServiceName
    name: str
    access: Access
    heavy: bool
    """Whether it replays history. Few of those run at once, and live events go before them."""
    offline: bool
    """Whether it needs no store. A command runs those itself, also while the service is up."""
    open_to_agents: bool


@dataclass(frozen=True)
class OperationGroup:
    """The base of each class whose methods are operations."""

    workspace: Workspace


def operation(
    service: ServiceName,
    name: str,
    access: Access,
    *,
    heavy: bool = False,
    offline: bool = False,
    open_to_agents: bool | None = None,
) -> Callable[[Method], Method]:
    """For a method of an `OperationGroup`. It takes one model or nothing, and returns one or an iterator.

    It may also take `on_progress`, a function of one model. What it calls in turn is not checked again.
    """
    if open_to_agents is None:
        open_to_agents = access in ("read", "gate", "agent")
    marked = Operation(service, name, access, heavy, offline, open_to_agents)

    def mark(method: Method) -> Method:
        @wraps(method)
        def guarded(group: Any, *arguments: Any, **options: Any) -> object:
            if not _nested.get():
                _authorize(marked, group.workspace)
            outer = _nested.set(True)
            try:
                # What a failing rule undoes is an operation's only write, or follows idempotent ones.
                return despite_failing_rules(lambda: method(group, *arguments, **options))
            finally:
                _nested.reset(outer)

        guarded.operation = marked  # type: ignore[attr-defined]
        return cast(Method, guarded)

    return mark


def check_tier(tier: Tier, access: Access, name: str) -> None:
    if access not in _REACH[tier]:
        tiers = " or ".join(each for each, reach in _REACH.items() if access in reach)
        remedy = f"use a token of the tier {tiers}" if tiers else "it works only on the service's own machine"
        raise DeniedError(f"a token of the tier {tier} may not call {name}; {remedy}")


def check_operator(home: Home) -> None:
    """For a command that is the operator's, and no operation."""
    _authorize(Operation("RuleService", "", "owner", False, True, open_to_agents=False), Workspace(home))


def _authorize(called: Operation, workspace: Workspace) -> None:
    caller = workspace.asker
    if caller.tier:
        check_tier(caller.tier, called.access, called.name)
    if caller.pid is None or called.open_to_agents:
        return
    from policy_service.processes.registry import agent_above, agent_lately_above
    from policy_service.processes.tree import identify

    # A sender may call hundreds of times a second, and reading its ancestry costs more than its event.
    is_sender = workspace.caller and called.access == "ingest"
    if agent := (agent_lately_above if is_sender else agent_above)(workspace.home, caller.pid):
        raise DeniedError(
            f"only the operator may do this, and the call comes from a process of an agent ({agent}); "
            "run it in a terminal of your own"
        )
    if not is_sender and identify(caller.pid) is None:
        raise DeniedError(
            "only the operator may do this, and the service cannot see the calling process; "
            "run it in the service's own container, or give --server and a control token"
        )
