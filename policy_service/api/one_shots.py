"""Operations on one-shots and the other scheduled jobs. A firing by hand is the caller's own work."""

from dataclasses import dataclass

from harness_policy.errors import UsageError
from harness_policy.models import Model
from policy_service.api.operation import operation
from policy_service.features.schedules.one_shot import Order, order_of
from policy_service.features.schedules.status import JobStatus, job_statuses
from policy_service.runtime.workspace import Workspace


class OneShotName(Model):
    name: str


class JobList(Model):
    service_running: bool
    jobs: list[JobStatus]


@dataclass(frozen=True)
class OneShotService:
    workspace: Workspace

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
