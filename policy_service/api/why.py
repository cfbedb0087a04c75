"""Operations that tell what happened to a run or on a branch."""

from dataclasses import dataclass

from fleet_memory.graph.why.branch import BranchStory, branch_story
from fleet_memory.graph.why.story import RunStory, find_run, story_of
from harness_policy.errors import UsageError
from harness_policy.models import Model
from harness_policy.nodes import parse_node
from harness_policy.text import clipped, storable
from policy_service.api.operation import operation
from policy_service.runtime.workspace import Workspace


class WhyRequest(Model):
    name: str
    """A run, or a harness for its latest run."""


class WhyBranchRequest(Model):
    branch: str
    """`<repo>@<branch>`, or the branch's node id."""


@dataclass(frozen=True)
class WhyService:
    workspace: Workspace

    @operation("GraphService", "WhyRun", "read")
    def run(self, request: WhyRequest) -> RunStory:
        with self.workspace.reading_log() as db:
            return story_of(db, find_run(db, storable(request.name)))

    @operation("GraphService", "WhyBranch", "read")
    def branch(self, request: WhyBranchRequest) -> BranchStory:
        name = storable(request.branch)
        repo, branch = parse_node(name).parts if name.startswith("branch:") else name.partition("@")[::2]
        if not repo or not branch:
            raise UsageError(f'"{clipped(name, 200)}" names no branch; write REPO@BRANCH')
        with self.workspace.reading_log() as db:
            return branch_story(db, repo, branch)
