"""The report on the rules in shadow."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from backtest.privacy.labels import load_labeller
from backtest.shadow import Shadow, report_shadow
from harness_policy.models import Model
from harness_policy.store.sql import Database
from policy_service.api.operation import operation
from policy_service.runtime.period import USUAL_SINCE, stored_span
from policy_service.runtime.policy import running_rules
from policy_service.runtime.workspace import Workspace


class ShadowRequest(Model):
    max_fires_per_day: Annotated[float, Field(ge=0)] | None = None
    public: bool = True


@dataclass(frozen=True)
class ShadowService:
    workspace: Workspace

    @operation("RuleService", "Shadow", "read", heavy=True)
    def report(self, request: ShadowRequest) -> Shadow:
        with self.workspace.reading_log() as db:
            return shadow_of(self.workspace, db, request)


def shadow_of(workspace: Workspace, db: Database, request: ShadowRequest) -> Shadow:
    now = workspace.journal_time()
    return report_shadow(
        db,
        running_rules(workspace, db),
        stored_span(db, USUAL_SINCE, None, now),
        now=now,
        noted_at=min(now, workspace.service.desk.served_until) if workspace.service else now,
        most_per_day=request.max_fires_per_day,
        labeller=load_labeller(workspace.home.state_folder) if request.public else None,
    )
