"""What agents call: the hook, the briefing and the tools. The caller is identified anew at each call."""

import logging
from dataclasses import replace
from typing import Any, Literal

from pydantic import Field, ValidationError

from fleet_memory.agents.table import AGENTS
from fleet_memory.wrapper import Wrapped
from harness_policy.errors import RefusedError, UsageError
from harness_policy.models import Model, reason_of
from policy_service.api.operation import DeniedError, OperationGroup, operation
from policy_service.features.calling import CallingAgent, calling_agent, roles_of
from policy_service.features.hooks.answers import HookAnswer, with_start_fault
from policy_service.runtime.workspace import Workspace

_log = logging.getLogger(__name__)


class HookRequest(Model):
    """One call of a hook."""

    agent: Literal[*AGENTS]  # type: ignore[valid-type]
    input: str
    """What the agent gave the hook, as JSON text."""
    parent_pid: int = 0
    harness: str = ""
    run: str = ""
    project_folder: str = ""
    """These three are `HARNESS_NAME`, `HARNESS_RUN` and `CLAUDE_PROJECT_DIR` in the hook's environment."""


class BriefingRequest(Model):
    """An agent's request for its briefing."""

    token: str = Field(default="", repr=False)
    """A one-shot's, from `HARNESS_RUN_TOKEN`."""


class Briefing(Model):
    """What an agent is told at its start."""

    text: str = ""
    """In the wrapper. Empty if the caller's harness has not opted in, or there is nothing to tell."""


class Credentials(Model):
    """What a caller offers as proof of who it is."""

    token: str = Field(default="", repr=False)
    """A one-shot's, from `HARNESS_RUN_TOKEN`."""


class ToolCall(Credentials):
    """A call of one MCP tool."""

    name: str
    arguments: dict[str, Any] = {}


class OfferedTool(Model):
    """An MCP tool, as an agent is told of it."""

    name: str
    description: str
    input_schema: dict[str, Any]
    writes: bool


class OfferedTools(Model):
    """The tools that a caller may use."""

    tools: list[OfferedTool]


class AgentService(OperationGroup):
    """The operations under `Api.agents`."""

    @operation("RuleService", "AnswerHook", "agent")
    def answer_hook(self, request: HookRequest) -> HookAnswer:
        """Evaluate a call before it runs, and find any hold on the call, prompt or session."""
        from policy_service.features.hooks.checkpoint import HookCall
        from policy_service.features.hooks.report import read_hook_input
        from policy_service.features.hooks.restraint import Asker

        service = self.workspace.service
        if service is None:
            raise RefusedError("the service is not running; start it with `harness serve`")
        report = read_hook_input(request.input)
        asker = Asker(report.session_id, request.harness, request.run)
        agent = AGENTS[request.agent]
        project = request.project_folder if agent.hook.project_variable else ""
        answer = HookCall(service, agent, report, asker, project).answer(request.parent_pid)
        starts = report.hook_event_name == "SessionStart" and not answer.rule
        answer = HookAnswer(briefing=self._briefing()) if starts else answer
        return with_start_fault(answer, service.start_fault)

    def _briefing(self) -> str:
        """A hook that fails closed must not refuse a session for want of one."""
        try:
            return self.brief(BriefingRequest()).text
        except Exception:
            _log.exception("a session starts without its briefing")
            return ""

    @operation("MemoryService", "Brief", "agent")
    def brief(self, request: BriefingRequest) -> Briefing:
        """For the calling agent. The facts in it count as shown to its run."""
        # Every `exec` asks, so nothing more is loaded unless some harness has opted in.
        if not (config := self.workspace.config.memory.briefing).harnesses:
            return Briefing()
        from policy_service.features.calling import calling_agent

        if not config.covers((agent := calling_agent(self.workspace, request.token)).harness):
            return Briefing()
        from policy_service.features.mcp.briefing import briefing_for

        told = briefing_for(self.workspace, agent)
        return Briefing(text=told.text if told.items else "")

    @operation("MemoryService", "WhoAmI", "agent")
    def who_am_i(self, request: Credentials) -> CallingAgent:
        """The agent that the caller is taken for."""
        return calling_agent(self.workspace, request.token)

    @operation("MemoryService", "ListTools", "agent")
    def list_tools(self, request: Credentials) -> OfferedTools:
        """It goes by roles alone: an agent asks once, at its start, before its session has a run."""
        from policy_service.features.mcp.registry import TOOLS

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
    def call_tool(self, request: ToolCall) -> Wrapped:
        """What a tool refuses is an item of the answer. A tool that is not the caller's is an error."""
        return _call(self.workspace, request, may_be_heavy=False)

    @operation("MemoryService", "CallHeavyTool", "agent", heavy=True)
    def call_heavy_tool(self, request: ToolCall) -> Wrapped:
        """As CallTool, for the tools that read all of history."""
        return _call(self.workspace, request, may_be_heavy=True)


def _call(workspace: Workspace, request: ToolCall, *, may_be_heavy: bool) -> Wrapped:
    from policy_service.features.mcp.registry import TOOLS
    from policy_service.features.mcp.tool import refused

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
        return tool.run(replace(workspace, for_agent=True), agent, arguments)
    except RefusedError as error:
        return refused("error", str(error))
