"""How a command reaches the API. Each group is imported on first use, so a command loads only its own."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from harness_policy.errors import UsageError
from policy_service.config.home import Home
from policy_service.rpc.probe import service_answers
from policy_service.runtime.workspace import Workspace

if TYPE_CHECKING:
    from policy_service.api.ask import AskService
    from policy_service.api.authoring import AuthoringService
    from policy_service.api.doctor import DoctorService
    from policy_service.api.events import EventService
    from policy_service.api.evidence import EvidenceService
    from policy_service.api.explain import ExplainService
    from policy_service.api.facts import FactService
    from policy_service.api.feed import FeedService
    from policy_service.api.graph import GraphService
    from policy_service.api.graph_sync import GraphSyncService
    from policy_service.api.hooks import HookService
    from policy_service.api.journal import JournalService
    from policy_service.api.live import LiveService
    from policy_service.api.memory import MemoryService
    from policy_service.api.mining import MiningService
    from policy_service.api.one_shots import OneShotService
    from policy_service.api.proposal_store import ProposalStoreService
    from policy_service.api.proposals import ProposalService
    from policy_service.api.report import ReportService
    from policy_service.api.review import ReviewService
    from policy_service.api.rules import RuleService
    from policy_service.api.runs import RunService
    from policy_service.api.runtime import RuntimeService
    from policy_service.api.shadow import ShadowService
    from policy_service.api.tools import ToolService
    from policy_service.api.why import WhyService


class Api:
    """A group is one line here: its module in this package, and the class there that takes a workspace."""

    ask: "AskService"
    authoring: "AuthoringService"
    doctor: "DoctorService"
    events: "EventService"
    evidence: "EvidenceService"
    explain: "ExplainService"
    facts: "FactService"
    feed: "FeedService"
    graph: "GraphService"
    graph_sync: "GraphSyncService"
    hooks: "HookService"
    journal: "JournalService"
    live: "LiveService"
    memory: "MemoryService"
    mining: "MiningService"
    one_shots: "OneShotService"
    proposal_store: "ProposalStoreService"
    proposals: "ProposalService"
    report: "ReportService"
    review: "ReviewService"
    rules: "RuleService"
    runs: "RunService"
    runtime: "RuntimeService"
    shadow: "ShadowService"
    why: "WhyService"
    tools: "ToolService"

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace

    if not TYPE_CHECKING:  # So that a misspelt group is a type error.

        def __getattr__(self, group):
            return group_class(group)(self.workspace)


def group_class(group: str) -> Any:
    if group not in Api.__annotations__:
        raise AttributeError(group)
    return getattr(import_module(f"{__package__}.{group}"), Api.__annotations__[group])


def connect(
    *,
    home: Home | None = None,
    snapshot: Path | None = None,
    server: str | None = None,
    token_file: Path | None = None,
) -> Api:
    """The service at the URL `server`, else the snapshot, else this machine's service, else its store.

    The token for `server` is in `token_file`, or else in HARNESS_POLICY_TOKEN.
    """
    local = Api(Workspace(home or Home.of_user(), snapshot))
    if server is not None and snapshot:
        raise UsageError("--server and --journal each name a journal to read; give one")
    if token_file and server is None:
        raise UsageError("--token-file is for a service on another machine; give its URL with --server")
    if server is None and (snapshot or not service_answers(local.workspace.home)):
        return local
    from policy_service.rpc.remote import RemoteApi

    return cast(Api, RemoteApi(local, server, token_file))
