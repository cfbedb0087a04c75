"""Briefings. The tools that an agent calls by itself are in `tools`."""

from dataclasses import dataclass

from pydantic import Field

from harness_policy.models import Model
from policy_service.api.operation import operation
from policy_service.runtime.workspace import Workspace


class BriefingRequest(Model):
    token: str = Field(default="", repr=False)
    """A one-shot's, from `HARNESS_RUN_TOKEN`."""


class Briefing(Model):
    text: str = ""
    """In the wrapper. Empty if the caller's harness has not opted in, or there is nothing to tell."""


@dataclass(frozen=True)
class MemoryService:
    workspace: Workspace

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
