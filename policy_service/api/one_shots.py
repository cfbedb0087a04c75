"""One-shots, the other scheduled jobs, and questions. Running an agent is the caller's own work."""

from typing import Annotated

from pydantic import Field

from harness_policy.errors import UsageError
from harness_policy.models import Model
from policy_service.api.operation import OperationGroup, operation
from policy_service.features.ask import Citation, citations_in, order_for
from policy_service.features.schedules.firing import Order, order_of
from policy_service.features.schedules.scheduler import JobStatus, job_statuses

MAX_ANSWER = 50_000


class OneShotName(Model):
    """The name in `[one_shot.NAME]`."""

    name: str


class JobList(Model):
    """The scheduled jobs, and whether a service runs to fire them."""

    service_running: bool
    jobs: list[JobStatus]


class Question(Model):
    """A question about the fleet."""

    text: str


class CitingText(Model):
    """A text whose ids are to be looked up."""

    text: Annotated[str, Field(max_length=MAX_ANSWER)]


class Citations(Model):
    """The ids that a text cites, in order."""

    citations: list[Citation]


class OneShotService(OperationGroup):
    """The operations under `Api.one_shots`."""

    @operation("RuleService", "ListOneShots", "read")
    def listing(self) -> JobList:
        """The one-shots and the built-in jobs, with the next and the latest firing of each."""
        workspace = self.workspace
        jobs = job_statuses(workspace.home, workspace.config, workspace.now())
        return JobList(service_running=workspace.service is not None, jobs=jobs)

    @operation("RuleService", "GetOneShotOrder", "owner")
    def order(self, request: OneShotName) -> Order:
        """What a firing of this one-shot runs, under the configuration in use."""
        if request.name == self.workspace.config.graph.ask_harness:
            raise UsageError(f'{request.name} answers questions; fire it with `harness ask "QUESTION"`')
        return order_of(self.workspace.config, request.name)

    @operation("GraphService", "GetAskOrder", "owner")
    def ask_order(self, request: Question) -> Order:
        """The firing that answers this question, under the configuration in use."""
        return order_for(request.text, self.workspace.config, self.workspace.home.config_file)

    @operation("GraphService", "ResolveCitations", "read")
    def resolve_citations(self, request: CitingText) -> Citations:
        """Each node or fact id in a text, and whether the record has it."""
        with self.workspace.reading_log() as db:
            return Citations(citations=citations_in(db, request.text))
