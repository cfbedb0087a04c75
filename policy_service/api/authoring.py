"""Writing and reviewing rules. Requests and results hold texts; nothing here writes a rule's file."""

import re
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from pydantic import Field

from backtest.privacy.labels import load_labeller
from backtest.review.results import RepoChange, Review, successions
from backtest.shadow import Shadow, report_shadow
from backtest.testing.files import RuleAndTests, rule_file_in, tests_file_of
from backtest.testing.results import Captured, SuiteReport
from harness_policy.errors import RefusedError, UsageError
from harness_policy.models import Model
from harness_policy.store.sql import Database
from harness_policy.text import clipped
from policy_engine.levels import RULE_NAME
from policy_engine.rules.source import RuleText
from policy_service.api.operation import OperationGroup, operation
from policy_service.features.authoring import (
    CaptureRequest,
    RunTestsRequest,
    capture_case,
    copied_texts,
    rules_and_tests,
)
from policy_service.runtime.period import USUAL_SINCE, stored_span
from policy_service.runtime.policy import running_rules
from policy_service.runtime.workspace import ShowingRequest, Workspace
from starter_pack import RULES_FOLDER


class NewRuleRequest(Model):
    """The rule to start, and what to start it from."""

    name: str
    copy_of: str | RuleAndTests | None = None
    """The name of a loaded rule, or files."""
    folder: str | None = None
    """Where `rules/` and `tests/` are; by default, beside policy.toml."""


class NewRule(Model):
    """The files to create."""

    name: str
    rule: RuleText
    tests: RuleText | None
    """None for a copy of a rule that has no tests."""


class ReviewRequest(Model):
    """A change to a policy repo, and the terms of its review."""

    change: RepoChange
    with_history: bool
    """Whether to read the journal. Without it, no rule is replayed."""
    since: str = USUAL_SINCE
    until: str | None = None
    max_fires_per_day: float | None = None
    public: bool = True
    allow_unverified: bool = False
    """Whether a changed rule may lack tests or a replay."""


class ShadowRequest(ShowingRequest):
    """The terms of the report on the rules in shadow."""

    max_fires_per_day: Annotated[float, Field(ge=0)] | None = None
    public: bool = True


class AuthoringService(OperationGroup):
    """The operations under `Api.authoring`."""

    @operation("RuleService", "NewRule", "read", offline=True)
    def new(self, request: NewRuleRequest) -> NewRule:
        from backtest.testing.case_text import example_texts

        name = request.name
        if not re.fullmatch(RULE_NAME, name):
            raise UsageError(
                f'"{clipped(name, 80)}" cannot name a rule; use up to 63 lower-case letters, digits and '
                "hyphens, starting with a letter"
            )
        if request.copy_of is not None:
            rule_text, tests_text = copied_texts(self.workspace, request.copy_of, name)
        elif rule_file_in(RULES_FOLDER, name).exists():
            raise RefusedError(
                f'"{name}" would replace the starter rule of that name; choose another name, or start '
                f"from that rule with --from {name}"
            )
        else:
            rule_text, tests_text = example_texts(name)
        path = rule_file_in(Path(request.folder or self.workspace.home.rules_folder), name)
        tests = None if tests_text is None else RuleText(path=str(tests_file_of(path)), text=tests_text)
        return NewRule(name=name, rule=RuleText(path=str(path), text=rule_text), tests=tests)

    @operation("RuleService", "RunTests", "read", heavy=True, offline=True)
    def test(self, request: RunTestsRequest) -> SuiteReport:
        from backtest.testing.play import run_tests

        return run_tests(rules_and_tests(self.workspace, request))

    @operation("RuleService", "Capture", "read", heavy=True)
    def capture(self, request: CaptureRequest) -> Captured:
        return capture_case(self.workspace, request)

    @operation("RuleService", "Review", "read", heavy=True)
    def review(self, request: ReviewRequest) -> Review:
        from backtest.privacy.labels import existing_labeller, load_labeller
        from backtest.review.evidence_check import check_evidence
        from backtest.review.privacy_check import check_privacy, make_public
        from backtest.review.replay_check import check_backtest, replay_change
        from backtest.review.rule_checks import check_lint, check_tests

        change, state = request.change, self.workspace.home.state_folder
        changed = successions(change.base_rules, change.rules)
        changes = [each.summary for each in changed]
        need_tests = set() if request.allow_unverified else {each.path for each in changes}
        backtest = removed = None
        with self.workspace.reading("caller") if request.with_history else nullcontext() as db:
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

    @operation("RuleService", "Shadow", "read", heavy=True)
    def shadow(self, request: ShadowRequest) -> Shadow:
        with self.workspace.reading_log("operator", "no" if request.public else request.commands) as db:
            return shadow_of(self.workspace, db, request)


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
