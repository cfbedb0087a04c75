"""The tools of agents. Who is calling, and what that caller may do, is decided here at each call."""

from dataclasses import dataclass
from typing import Any

from pydantic import Field, ValidationError

from fleet_memory.wrapper import Wrapped
from harness_policy.errors import RefusedError, UsageError
from harness_policy.models import Model, reason_of
from policy_service.api.operation import DeniedError, operation
from policy_service.features.calling import CallingAgent, calling_agent, roles_of
from policy_service.features.mcp.registry import TOOLS
from policy_service.features.mcp.tool import refused
from policy_service.runtime.workspace import Workspace


class Credentials(Model):
    token: str = Field(default="", repr=False)
    """A one-shot's, from `HARNESS_RUN_TOKEN`."""


class ToolCall(Credentials):
    name: str
    arguments: dict[str, Any] = {}


class OfferedTool(Model):
    name: str
    description: str
    input_schema: dict[str, Any]
    writes: bool


class OfferedTools(Model):
    tools: list[OfferedTool]


@dataclass(frozen=True)
class ToolService:
    workspace: Workspace

    @operation("MemoryService", "WhoAmI", "agent")
    def who_am_i(self, request: Credentials) -> CallingAgent:
        """The agent that the caller is taken for."""
        return calling_agent(self.workspace, request.token)

    @operation("MemoryService", "ListTools", "agent")
    def listing(self, request: Credentials) -> OfferedTools:
        """It goes by roles alone: an agent asks once, at its start, before its session has a run."""
        roles = roles_of(self.workspace, request.token)
        return OfferedTools(
            tools=[
                OfferedTool(
                    name=tool.name,
                    description=tool.description,
                    input_schema=tool.arguments.model_json_schema(),
                    writes=tool.writes,
                )
                for tool in TOOLS.values()
                if tool.is_for(roles)
            ]
        )

    @operation("MemoryService", "CallTool", "agent")
    def call(self, request: ToolCall) -> Wrapped:
        """What a tool refuses is an item of the answer. A tool that is not the caller's is an error."""
        return _call(self.workspace, request, may_be_heavy=False)

    @operation("MemoryService", "CallHeavyTool", "agent", heavy=True)
    def call_heavy(self, request: ToolCall) -> Wrapped:
        """As CallTool, for the tools that read all of history."""
        return _call(self.workspace, request, may_be_heavy=True)


def _call(workspace: Workspace, request: ToolCall, *, may_be_heavy: bool) -> Wrapped:
    tool, agent = TOOLS.get(request.name), calling_agent(workspace, request.token)
    if tool is None or not tool.is_for(agent.roles):
        raise DeniedError("this caller has no such tool")
    if tool.heavy and not may_be_heavy:
        raise UsageError(f"{tool.name} reads all of history; call it with CallHeavyTool")
    if tool.writes and not agent.run:
        return refused("no_run", "this caller cannot be tied to an open run, so it may only read")
    try:
        arguments = tool.arguments.model_validate(request.arguments)
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, each['loc']))}: {reason_of(each)}" for each in error.errors()[:10])
        return refused("invalid_arguments", "\n".join(faults))
    try:
        return tool.run(workspace, agent, arguments)
    except RefusedError as error:
        return refused("error", str(error))
