"""The API's groups of operations. Each is imported on first use, so a command loads only its own.

For the same reason, an operation imports in its body whatever is slow to load and its neighbours do not need.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from policy_service.runtime.workspace import Workspace

if TYPE_CHECKING:
    from policy_service.api.admin import AdminService
    from policy_service.api.agents import AgentService
    from policy_service.api.authoring import AuthoringService
    from policy_service.api.events import EventService
    from policy_service.api.facts import FactService
    from policy_service.api.graph import GraphService
    from policy_service.api.live import LiveService
    from policy_service.api.one_shots import OneShotService
    from policy_service.api.proposals import ProposalService
    from policy_service.api.rules import RuleService
    from policy_service.api.runs import RunService
    from policy_service.api.team import TeamService


class Api:
    """Every operation, by group. A group is one line here: its module in this package, and its class."""

    admin: "AdminService"
    agents: "AgentService"
    authoring: "AuthoringService"
    events: "EventService"
    facts: "FactService"
    graph: "GraphService"
    live: "LiveService"
    one_shots: "OneShotService"
    proposals: "ProposalService"
    rules: "RuleService"
    runs: "RunService"
    team: "TeamService"

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace

    if not TYPE_CHECKING:  # So that a misspelt group is a type error.

        def __getattr__(self, group):
            return group_class(group)(self.workspace)


def group_class(group: str) -> Any:
    if group not in Api.__annotations__:
        raise AttributeError(group)
    return getattr(import_module(f"{__package__}.{group}"), Api.__annotations__[group])
