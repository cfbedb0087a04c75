"""Reviewing a change to a policy repo. The request holds plain texts: nothing here reads a checkout."""

from contextlib import nullcontext
from dataclasses import dataclass

from backtest.privacy.labels import existing_labeller, load_labeller
from backtest.review.evidence_check import check_evidence
from backtest.review.privacy_check import check_privacy, make_public
from backtest.review.replay_check import check_backtest, replay_change
from backtest.review.results import RepoChange, Review, successions
from backtest.review.rule_checks import check_lint, check_tests
from harness_policy.models import Model
from policy_service.api.operation import operation
from policy_service.api.shadow import ShadowRequest, shadow_of
from policy_service.runtime.period import USUAL_SINCE, stored_span
from policy_service.runtime.workspace import Workspace


class ReviewRequest(Model):
    change: RepoChange
    with_history: bool
    """Whether to read the journal. Without it, no rule is replayed."""
    since: str = USUAL_SINCE
    until: str | None = None
    max_fires_per_day: float | None = None
    public: bool = True
    allow_unverified: bool = False
    """Whether a changed rule may lack tests or a replay."""


@dataclass(frozen=True)
class ReviewService:
    workspace: Workspace

    @operation("RuleService", "Review", "read", heavy=True)
    def review(self, request: ReviewRequest) -> Review:
        change, state = request.change, self.workspace.home.state_folder
        changed = successions(change.base_rules, change.rules)
        changes = [each.summary for each in changed]
        need_tests = set() if request.allow_unverified else {each.path for each in changes}
        backtest = removed = None
        with self.workspace.reading() if request.with_history else nullcontext() as db:
            if db:
                span = stored_span(db, request.since, request.until, self.workspace.now())
                enforce = self.workspace.config.memory.rules.enforce
                backtest, removed = replay_change(db, span, changed, enforce)
            checked = [
                check_lint(change.rules),
                check_tests(change.rules, change.tests, need_tests),
                check_backtest(
                    changes,
                    backtest or removed,
                    request.with_history,
                    request.max_fires_per_day,
                    request.allow_unverified,
                ),
                check_evidence(db, change, changes, existing_labeller(state)),
                check_privacy(db, change, request.public),
            ]
            findings = [finding for _, found in checked for finding in found]
            review = Review(
                ok=all(check.status != "failed" for check, _ in checked),
                base=change.base,
                public=request.public,
                checks=[check for check, _ in checked],
                findings=sorted(findings, key=lambda finding: finding.severity != "error"),
                changes=changes,
                backtest=backtest,
                removed=removed,
            )
            if db and not self.workspace.snapshot:
                # With no limit: a noisy rule in shadow must not block the change that mends it.
                review.shadow = shadow_of(self.workspace, db, ShadowRequest(public=request.public))
            if db and request.public:
                make_public(db, review, change.base_rules, load_labeller(state))
        return review
