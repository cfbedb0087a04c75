"""How a command reaches the API. Each service is imported on first use, so a command loads only its own."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from policy_service.home import Home
from policy_service.workspace import Workspace

if TYPE_CHECKING:
    from policy_service.api.authoring import AuthoringService
    from policy_service.api.events import EventService
    from policy_service.api.evidence import EvidenceService
    from policy_service.api.explain import ExplainService
    from policy_service.api.journal import JournalService
    from policy_service.api.live import LiveService
    from policy_service.api.proposals import ProposalService
    from policy_service.api.report import ReportService
    from policy_service.api.review import ReviewService
    from policy_service.api.rules import RuleService
    from policy_service.api.runs import RunService
    from policy_service.api.runtime import RuntimeService
    from policy_service.api.shadow import ShadowService


@dataclass(frozen=True)
class Api:
    workspace: Workspace

    @property
    def events(self) -> "EventService":
        from policy_service.api.events import EventService

        return EventService(self.workspace)

    @property
    def journal(self) -> "JournalService":
        from policy_service.api.journal import JournalService

        return JournalService(self.workspace)

    @property
    def rules(self) -> "RuleService":
        from policy_service.api.rules import RuleService

        return RuleService(self.workspace)

    @property
    def authoring(self) -> "AuthoringService":
        from policy_service.api.authoring import AuthoringService

        return AuthoringService(self.workspace)

    @property
    def explain(self) -> "ExplainService":
        from policy_service.api.explain import ExplainService

        return ExplainService(self.workspace)

    @property
    def live(self) -> "LiveService":
        from policy_service.api.live import LiveService

        return LiveService(self.workspace)

    @property
    def runs(self) -> "RunService":
        from policy_service.api.runs import RunService

        return RunService(self.workspace)

    @property
    def runtime(self) -> "RuntimeService":
        from policy_service.api.runtime import RuntimeService

        return RuntimeService(self.workspace)

    @property
    def shadow(self) -> "ShadowService":
        from policy_service.api.shadow import ShadowService

        return ShadowService(self.workspace)

    @property
    def proposals(self) -> "ProposalService":
        from policy_service.api.proposals import ProposalService

        return ProposalService(self.workspace)

    @property
    def evidence(self) -> "EvidenceService":
        from policy_service.api.evidence import EvidenceService

        return EvidenceService(self.workspace)

    @property
    def report(self) -> "ReportService":
        from policy_service.api.report import ReportService

        return ReportService(self.workspace)

    @property
    def review(self) -> "ReviewService":
        from policy_service.api.review import ReviewService

        return ReviewService(self.workspace)


def connect(*, home: Home | None = None, snapshot: Path | None = None) -> Api:
    return Api(Workspace(home or Home.of_user(), snapshot))
