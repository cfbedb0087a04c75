"""What a tool is made of."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from inspect import signature
from typing import Annotated, Any

from pydantic import Field

from fleet_memory.wrapper import Item, Wrapped, wrap
from harness_policy.models import Model
from policy_service.features.calling import CallingAgent
from policy_service.processes.run_files import Role
from policy_service.runtime.workspace import Workspace

REFUSAL = "refusal"
"""The kind of item that makes an answer an error."""

NO_REPO = "no repo is known for this caller, so it sees no project's data"

Skip = Annotated[int, Field(ge=0, description="To read on, how many items you have been shown so far.")]


@dataclass(frozen=True)
class Tool:
    """One MCP tool: its arguments, who gets it, and the function that answers."""

    run: Callable[[Workspace, CallingAgent, Any], Wrapped]
    """It may raise RefusedError, whose message is then served inside the wrapper."""
    description: str
    """Fixed text, since it reaches the agent outside the wrapper."""
    roles: tuple[Role, ...] = ()
    """A caller needs one of these. With none, every caller has the tool."""
    writes: bool = False
    """Such a tool needs a caller with an open run, and is never an asker's."""
    for_work: bool = False
    """Whether it serves only an agent that works in a repo, which an asker does not."""
    heavy: bool = False
    """Whether it reads all of history, and so waits its turn among backtests."""

    @property
    def name(self) -> str:
        return self.run.__name__

    @property
    def arguments(self) -> type[Model]:
        """The model that `run` takes."""
        model: type[Model] = list(signature(self.run).parameters.values())[-1].annotation
        return model

    def is_for(self, roles: Collection[Role]) -> bool:
        if (self.writes or self.for_work) and "asker" in roles:
            return False
        return not self.roles or any(role in roles for role in self.roles)


def refused(reason: str, message: str) -> Wrapped:
    return wrap([Item(id=reason, kind=REFUSAL, text=message)])
