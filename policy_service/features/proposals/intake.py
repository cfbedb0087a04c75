"""The one way into the proposal store."""

import os
from contextlib import suppress

from aggregates.admission import admitting
from backtest import wording
from backtest.privacy.names import names_of_fleet_in
from backtest.run import run_backtest
from backtest.testing.files import RuleAndTests
from harness_policy.errors import RefusedError, UsageError
from harness_policy.store.sql import Database
from policy_engine.rules.catalog import Entry
from policy_engine.rules.load import RuleFile
from policy_service.features.proposals import checks, models
from policy_service.features.proposals.models import (
    Author,
    BacktestSummary,
    ProposalAnswer,
    ProposalDraft,
)
from policy_service.runtime.period import USUAL_SINCE, stored_span
from policy_service.runtime.policy import loaded_rules
from policy_service.runtime.workspace import Workspace

_MOST_CAPTURES = 5


def store_proposal(workspace: Workspace, draft: ProposalDraft) -> ProposalAnswer:
    """Call it outside `workspace.reading()`, since it opens the store. A refusal is an answer."""
    author = _author(workspace)
    file, refusals = checks.load_draft(draft)
    rule, loaded = file.rule, loaded_expressions(workspace)
    refusals += checks.of_name(file.name, workspace.config.memory.rules.enforce)
    backtest, fired_on = None, list[str]()
    with workspace.reading() as db:
        refusals += checks.of_evidence(db, draft.evidence)
        if rule:
            refusals += checks.of_room(rule, author, models.summaries(db, loaded), loaded)
            if draft.dry_run or not refusals:
                backtest, fired_on = _backtest(db, file, workspace.now())
    if draft.dry_run or not (rule and backtest):
        return ProposalAnswer(rule=file.name, refusals=refusals, backtest=backtest)
    if draft.tests is None:
        draft = draft.model_copy(update={"tests": _captured_tests(workspace, file, fired_on)})
    with workspace.writing() as db, admitting(db):
        # Again, since another caller may have taken the room during the backtest.
        refusals += checks.of_room(rule, author, models.summaries(db, loaded), loaded)
        if not refusals:
            models.insert(db, rule, draft, author, backtest, workspace.now())
    return ProposalAnswer(rule=file.name, stored=not refusals, refusals=refusals, backtest=backtest)


def loaded_expressions(workspace: Workspace) -> dict[str, str]:
    """The names of the loaded rules, by expression hash."""
    rules = (entry.file.rule for entry in loaded_rules(workspace))
    return {rule.expression_hash: rule.name for rule in rules if rule}


def _captured_tests(workspace: Workspace, file: RuleFile, fired_on: list[str]) -> str | None:
    """A review fails a rule without tests, so a fire becomes one. It must be fit for a public repo."""
    from policy_service.features.authoring import CaptureRequest, capture_case

    for event_id in fired_on[:_MOST_CAPTURES]:
        with suppress(RefusedError, UsageError):
            request = CaptureRequest(files=[RuleAndTests(rule=file.origin, tests=None)], event=event_id)
            captured = capture_case(workspace, request)
            with workspace.reading() as db:
                names = set(names_of_fleet_in(db, captured.addition))
                if not captured.kept and names <= set(names_of_fleet_in(db, file.origin.text)):
                    return captured.addition
    return None


def _backtest(db: Database, file: RuleFile, now: int) -> tuple[BacktestSummary, list[str]]:
    """With the ids of the events that it fired on."""
    span = stored_span(db, USUAL_SINCE, None, now)
    result = run_backtest(db, [Entry("file", file, silenced=False)], span, enforce=())
    (rule,) = result.rules
    words = (wording.frequency(result, rule), wording.silence(rule), wording.fired_outcomes(result, rule))
    summary = BacktestSummary(
        since=result.since,
        until=result.until,
        events=result.rows,
        fires=len(rule.fires),
        fires_per_day=wording.fires_per_day(result, rule),
        targets=wording.target_count(rule),
        eval_errors=rule.eval_errors,
        in_words=" ".join(filter(None, words)),
    )
    return summary, [fire.event_id for fire in rule.fires]


def _author(workspace: Workspace) -> Author:
    caller = workspace.caller
    if caller is None or caller.pid == os.getpid():
        return Author("service" if workspace.service else "operator")
    if caller.miner_run:
        return Author("miner", caller.miner_run)
    return Author("token" if caller.tier else "operator")
