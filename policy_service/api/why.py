"""Operations that tell what happened to a run or on a branch."""

from dataclasses import dataclass

from fleet_memory.graph.why.branch import BranchStory
from fleet_memory.graph.why.story import RunStory
from harness_policy.models import Model
from policy_service.api.operation import operation
from policy_service.features.why import run_story, story_of_branch
from policy_service.runtime.workspace import Workspace


class WhyRequest(Model):
    name: str
    """A run, or a harness for its latest run."""


class WhyBranchRequest(Model):
    branch: str
    """`<repo>@<branch>`, or the branch's node id."""


@dataclass(frozen=True)
class WhyService:
    """The operations under `Api.why`."""

    workspace: Workspace

    @operation("GraphService", "WhyRun", "read")
    def run(self, request: WhyRequest) -> RunStory:
        return run_story(self.workspace, request.name)

    @operation("GraphService", "WhyBranch", "read")
    def branch(self, request: WhyBranchRequest) -> BranchStory:
        return story_of_branch(self.workspace, request.branch)
