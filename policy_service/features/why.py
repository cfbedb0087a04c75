"""Finding the run or branch whose story the operator or an agent asks for."""

from fleet_memory.graph.why.branch import BranchStory, branch_story
from fleet_memory.graph.why.story import RuleFires, RunStory, find_run, story_of
from harness_policy.errors import UsageError
from harness_policy.nodes import parse_node
from harness_policy.text import clipped, storable
from policy_engine.live.fire_log import fires_of_run
from policy_engine.live.holds import open_holds
from policy_service.runtime.workspace import Showing, Workspace


def run_story(workspace: Workspace, name: str, show: Showing = "no") -> RunStory:
    with workspace.reading_log(show=show) as db:
        name = find_run(db, storable(name))
        fired = [RuleFires(**each._asdict()) for each in fires_of_run(db, name)]
        return story_of(db, name, fired, open_holds(db))


def story_of_branch(workspace: Workspace, named: str) -> BranchStory:
    name = storable(named)
    repo, branch = parse_node(name).parts if name.startswith("branch:") else name.partition("@")[::2]
    if not repo or not branch:
        raise UsageError(f'"{clipped(name, 200)}" names no branch; write REPO@BRANCH')
    with workspace.reading_log() as db:
        return branch_story(db, repo, branch)
