"""The report on the rules in shadow, for `rules shadow` and for a review."""

from typing import Annotated

from pydantic import Field

from backtest.privacy.labels import load_labeller
from backtest.shadow import Shadow, report_shadow
from harness_policy.models import Model
from harness_policy.store.sql import Database
from policy_service.runtime.period import USUAL_SINCE, stored_span
from policy_service.runtime.policy import running_rules
from policy_service.runtime.workspace import Workspace


class ShadowRequest(Model):
    max_fires_per_day: Annotated[float, Field(ge=0)] | None = None
    public: bool = True


def shadow_of(workspace: Workspace, db: Database, request: ShadowRequest) -> Shadow:
    now = workspace.journal_time()
    return report_shadow(
        db,
        running_rules(workspace, db),
        stored_span(db, USUAL_SINCE, None, now),
        now=now,
        noted_at=min(now, workspace.service.writer.served_until) if workspace.service else now,
        most_per_day=request.max_fires_per_day,
        labeller=load_labeller(workspace.home.state_folder) if request.public else None,
    )
