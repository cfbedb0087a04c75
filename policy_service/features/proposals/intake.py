"""The one way into the proposal store, and why a proposal is refused."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from aggregates.admission import admitting
from backtest import wording
from backtest.privacy.names import names_of_fleet_in
from backtest.run import run_backtest
from backtest.testing.files import RuleAndTests
from backtest.testing.play import run_tests
from harness_policy.errors import RefusedError, UsageError
from harness_policy.store.sql import Database, run
from harness_policy.text import clipped
from harness_policy.toml import TomlError, parse_toml
from policy_engine.levels import RULE_NAME, Level, enforced_name
from policy_engine.live.fire_log import fires_with_ids
from policy_engine.rules.catalog import Entry
from policy_engine.rules.load import Problem, RuleFile, load_rule
from policy_engine.rules.rule import Rule
from policy_engine.rules.source import MAX_RULE_BYTES, RuleText
from policy_service.features.proposals import models
from policy_service.features.proposals.models import (
    Author,
    BacktestSummary,
    ProposalAnswer,
    ProposalDraft,
    ProposalRefusal,
    ProposalSummary,
    Reason,
)
from policy_service.runtime.period import USUAL_SINCE, stored_span
from policy_service.runtime.policy import loaded_rules
from policy_service.runtime.workspace import Workspace

_MOST_CAPTURES = 5


def store_proposal(workspace: Workspace, draft: ProposalDraft) -> ProposalAnswer:
    """Call it outside `workspace.reading()`, since it opens the store. A refusal is an answer."""
    author = _author(workspace)
    file, refusals = load_draft(draft)
    rule, loaded = file.rule, loaded_expressions(workspace)
    refusals += of_name(file.name, workspace.config.memory.rules.enforce)
    backtest, fired_on = None, list[str]()
    with workspace.reading("caller") as db:
        refusals += of_evidence(db, draft.evidence)
        if rule:
            refusals += of_room(rule, author, models.summaries(db, loaded), loaded)
            if draft.dry_run or not refusals:
                backtest, fired_on = _backtest(db, file, workspace.now())
    if draft.dry_run or not (rule and backtest):
        return ProposalAnswer(rule=file.name, refusals=refusals, backtest=backtest)
    if draft.tests is None:
        draft = draft.model_copy(update={"tests": _captured_tests(workspace, file, fired_on)})
    with workspace.writing() as db, admitting(db):
        # Again, since another caller may have taken the room during the backtest.
        refusals += of_room(rule, author, models.summaries(db, loaded), loaded)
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


MAX_PER_RUN = 10
MAX_WAITING = 50
MAX_RATIONALE = 2000
MAX_EVIDENCE = 50

_MOST_SHOWN = 5
_NOT_TEXT = re.compile("[\ud800-\udfff]")
_KNOWN_IDS = """
    SELECT id FROM journal WHERE id IN (SELECT unnest($ids))
    UNION SELECT run FROM journal WHERE run IN (SELECT unnest($ids)) AND run <> ''"""


def load_draft(draft: ProposalDraft) -> tuple[RuleFile, list[ProposalRefusal]]:
    """The rule, under the name that its text gives, and what is wrong with the draft on its own."""
    fault = _fault(draft.text)
    keys = {}
    with suppress(TomlError):
        keys = {} if fault else parse_toml(draft.text)
    name = keys.get("name")
    name = name if isinstance(name, str) and re.fullmatch(RULE_NAME, name) else ""
    file = load_rule(RuleText(path=f"{name}.toml" if name else "", text=draft.text, fault=fault))
    refusals = [*_of_rule(file, draft.tests), *_of_support(draft)]
    # From the text, since a rule may fail to load because of this very level.
    if keys.get("level") in [level for level in Level if level.needs_listing]:
        said = f'a proposal may annotate or notify, not {keys["level"]}; use level "notify"'
        refusals.insert(0, _refusal("invalid_level", said))
    return file, refusals


def of_name(name: str, enforce: Iterable[str]) -> Iterator[ProposalRefusal]:
    """A pinned entry counts too: the proposal would displace the version that it pins."""
    if name in map(enforced_name, enforce):
        said = f'"{name}" is on the enforce list, and a proposal may not replace it; choose another name'
        yield _refusal("enforced_name", said)


def of_evidence(db: Database, evidence: Sequence[str]) -> Iterator[ProposalRefusal]:
    if not 1 <= len(evidence) <= MAX_EVIDENCE:
        return
    ids = [each for each in evidence if not _NOT_TEXT.search(each)]
    known = {each for (each,) in run(db, _KNOWN_IDS, {"ids": ids}).fetchall()} if ids else set()
    known |= {fire.id for fire in fires_with_ids(db, ids)}
    if unknown := [each for each in dict.fromkeys(evidence) if each not in known]:
        shown = ", ".join(ascii(clipped(each, 100)) for each in unknown[:_MOST_SHOWN])
        more = f" and {len(unknown) - _MOST_SHOWN} more" if len(unknown) > _MOST_SHOWN else ""
        yield _refusal("unknown_evidence", f"no event, run or logged fire has the id {shown}{more}")


def of_room(
    rule: Rule, author: Author, stored: Sequence[ProposalSummary], loaded: Mapping[str, str]
) -> Iterator[ProposalRefusal]:
    """`loaded` has the names of the loaded rules, by expression hash."""
    own = [each for each in stored if author.run and each.run == author.run]
    revised = [each for each in own if (each.rule, each.state) == (rule.name, "waiting")]
    others = [each for each in stored if each not in revised and each.state != "replaced"]
    waiting = [each for each in others if each.state == "waiting"]
    twin = next((each for each in others if each.expression_hash == rule.expression_hash), None)
    if name := loaded.get(rule.expression_hash):
        yield _refusal("duplicate", f'the loaded rule "{name}" has the same expression')
    elif twin:
        yield _refusal("duplicate", f'the proposal "{twin.rule}" ({twin.state}) has the same expression')
    elif any(each.rule == rule.name for each in waiting):
        yield _refusal("name_taken", f'another proposal named "{rule.name}" is waiting; choose another name')
    if len(own) >= MAX_PER_RUN:
        yield _refusal("run_limit", f"this run has stored {MAX_PER_RUN} proposals, the most that one may")
    if len(waiting) >= MAX_WAITING:
        said = f"{MAX_WAITING} proposals are waiting; the operator must propose or discard some first"
        yield _refusal("waiting_limit", said)


def _of_rule(file: RuleFile, tests: str | None) -> Iterator[ProposalRefusal]:
    yield from _of_problems("invalid_rule", file.errors)
    if not file.rule or tests is None:
        return
    texts = RuleAndTests(rule=file.origin, tests=RuleText(path="tests.toml", text=tests, fault=_fault(tests)))
    (tested,) = run_tests([texts]).rules
    yield from _of_problems("invalid_tests", tested.test_errors)
    for case in [case for case in tested.cases if not case.ok][:_MOST_SHOWN]:
        yield _refusal("invalid_tests", f'line {case.line}: the case "{clipped(case.name, 80)}" fails')


def _of_support(draft: ProposalDraft) -> Iterator[ProposalRefusal]:
    length = len(draft.rationale.strip())
    if not 1 <= length <= MAX_RATIONALE:
        said = f"the rationale has {length:,} characters; say why in 1 to {MAX_RATIONALE:,}"
        yield _refusal("invalid_rationale", said)
    elif fault := _fault(draft.rationale.strip()):
        yield _refusal("invalid_rationale", fault)
    if not 1 <= len(draft.evidence) <= MAX_EVIDENCE:
        said = f"cite 1 to {MAX_EVIDENCE} ids of events, runs or logged fires, not {len(draft.evidence):,}"
        yield _refusal("invalid_evidence", said)


def _of_problems(reason: Reason, problems: Sequence[Problem]) -> Iterator[ProposalRefusal]:
    return (_refusal(reason, f"line {each.line}: {each.message}") for each in problems[:_MOST_SHOWN])


def _fault(text: str) -> str:
    """Why a file could not hold `text`, or ""."""
    if _NOT_TEXT.search(text):
        return "the text is not valid Unicode"
    return f"the text is larger than {MAX_RULE_BYTES:,} bytes" if len(text.encode()) > MAX_RULE_BYTES else ""


def _refusal(reason: Reason, message: str) -> ProposalRefusal:
    return ProposalRefusal(reason=reason, message=message)
