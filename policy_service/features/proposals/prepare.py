"""Turning a rule into what its pull request holds."""

import secrets
from collections.abc import Iterator
from fnmatch import fnmatchcase

from aggregates.journal import Span, extent
from backtest import wording
from backtest.evidence.build import rule_evidence
from backtest.privacy.labels import Labeller, existing_labeller, load_labeller
from backtest.privacy.names import names_of_fleet_in
from backtest.privacy.redact import redact
from backtest.reports.proposal import MergeSettings, proposal_body, proposal_title
from backtest.results import Backtest
from backtest.run import run_backtest
from backtest.testing.files import RuleAndTests
from backtest.testing.play import run_tests
from backtest.testing.results import RuleResult
from harness_policy.store.sql import Database
from harness_policy.text import clipped
from policy_engine.rules.catalog import Entry
from policy_engine.rules.load import load_rule
from policy_engine.rules.source import RuleText, Scope
from policy_service.features.proposals.intake import of_name
from policy_service.features.proposals.models import Prepared, PrepareRequest
from policy_service.runtime.period import USUAL_SINCE, stored_span
from policy_service.runtime.workspace import Workspace
from starter_pack import RULES_FOLDER

_MOST_NAMES_SHOWN = 5

_NO_HISTORY = Span(0, 0)
"""For an empty journal. With the time of day in it, each run would give new evidence."""


def _faults(tested: RuleResult) -> list[str]:
    files = ((tested.path, tested.rule_errors), (tested.tests_path, tested.test_errors))
    return [
        *(
            f"{path}:{error.line}:{error.column}: {error.message}"
            for path, errors in files
            for error in errors
        ),
        *(
            f'{tested.tests_path}:{case.line}: the case "{clipped(case.name, 80)}" fails; '
            "`harness rules test` shows why"
            for case in tested.cases
            if not case.ok
        ),
    ]


def _leaks(db: Database, texts: RuleAndTests, own_repo: str) -> list[str]:
    """The evidence holds the scope. Who can read the repository knows its name."""
    problems, only = [], texts.rule.scope.only if texts.rule.scope else []
    others = RuleText(path="`only`", text="\n".join(each for each in only if not fnmatchcase(own_repo, each)))
    for file in filter(None, (texts.rule, texts.tests, others if others.text else None)):
        if names := names_of_fleet_in(db, file.text):
            shown = ", ".join(f'"{clipped(name, 80)}"' for name in names[:_MOST_NAMES_SHOWN])
            more = f" and {len(names) - _MOST_NAMES_SHOWN:,} more" if len(names) > _MOST_NAMES_SHOWN else ""
            problems.append(
                f"{file.path} names {shown}{more} of your fleet, and the policy repo counts as public; use "
                "made-up names, or set public = false for that repo in policy.toml"
            )
    return problems


def _baselines(name: str, present: RuleText | None, scope: Scope | None) -> dict[str, Entry]:
    """One that does not load is not compared against, and must not block its own repair."""
    if present:
        source, text = "file", present.model_copy(update={"path": f"{name}.toml", "scope": scope})
    elif scope:
        return {}
    else:
        source, text = "starter", RuleText.read(RULES_FOLDER / f"{name}.toml")
    return {name: Entry(source, load_rule(text), silenced=False)}


def _withhold_telling_baseline(db: Database, result: Backtest) -> None:
    """The present version may name the fleet, and the proposal be what mends that."""
    (rule,) = result.rules
    if rule.against and rule.against.when != rule.when and names_of_fleet_in(db, rule.against.when):
        rule.against.when = ""


def prepare_proposal(workspace: Workspace, request: PrepareRequest) -> Prepared:
    """The same request, journal, configuration and label key give the same bytes."""
    texts, file = RuleAndTests(rule=request.rule, tests=request.tests), load_rule(request.rule)
    (tested,) = run_tests([texts]).rules
    prepared = Prepared(rule=file.name, problems=_faults(tested))
    if file.rule:
        prepared.hash, prepared.expression_hash = file.rule.hash, file.rule.expression_hash
    config = workspace.config
    if request.mined:
        # The list may have grown since it was stored.
        prepared.problems += [each.message for each in of_name(file.name, config.memory.rules.enforce)]
    if prepared.problems:
        return prepared

    with workspace.reading("caller") as db:
        if request.public and (leaks := _leaks(db, texts, request.own_repo)):
            return prepared.model_copy(update={"problems": leaks})
        labeller = _labeller(workspace, request)
        result = run_backtest(
            db,
            [Entry("file", file, silenced=False)],
            stored_span(db, USUAL_SINCE, None, workspace.now()) if extent(db) else _NO_HISTORY,
            config.memory.rules.enforce,
            sweep=True,
            baselines=_baselines(file.name, request.baseline, request.rule.scope),
        )
        evidence = rule_evidence(
            db,
            texts,
            tested,
            result,
            actor=request.actor,
            policy_commit=request.policy_commit,
            config_hash=config.digest,
            rationale=request.rationale.strip(),
            labeller=labeller,
        )
        if labeller:
            _withhold_telling_baseline(db, result)
            result = redact(result, labeller)

    surroundings = _surroundings(workspace, file.name, request)
    prepared.warnings = list(_warnings(workspace, result, surroundings, request.public))
    prepared.title = proposal_title(result.rules[0], surroundings)
    prepared.body = proposal_body(result, evidence, surroundings)
    folders = {"rules": request.rule, "tests": request.tests}
    files = {f"{folder}/{file.name}.toml": each.text for folder, each in folders.items() if each}
    prepared.files = files | evidence.files
    return prepared


def _warnings(
    workspace: Workspace, result: Backtest, surroundings: MergeSettings, public: bool
) -> Iterator[str]:
    (rule,) = result.rules
    if not result.rows:
        state = "has nothing in its last 30 days" if result.earlier_rows else "is empty"
        yield (
            f"the journal {state}, so the backtest saw no event and is unverified; run `harness ingest` "
            "and propose again, or propose from the machine that has the history"
        )
        if public and not result.earlier_rows:
            yield (
                "privacy went unchecked, since an empty journal knows none of your fleet's names; read "
                "the rule and its tests for repos, branches and paths that must not be public"
            )
    elif rule.unseen:
        yield f"the backtest is incomplete. {wording.unseen(rule.unseen)}"
    elif rule.missing:
        yield f"the backtest saw no {rule.missing.events}, so it is unverified"
    if surroundings.has_local_twin:
        yield (
            "your local rule of that name would go on running beside later versions from the repo; "
            f"after the merge, delete {workspace.home.rules_folder / rule.rule}.toml"
        )


def _labeller(workspace: Workspace, request: PrepareRequest) -> Labeller | None:
    if not request.public:
        return None
    folder = workspace.home.state_folder
    if request.dry_run:
        return existing_labeller(folder) or Labeller(secrets.token_bytes(32))
    return load_labeller(folder)


def _surroundings(workspace: Workspace, name: str, request: PrepareRequest) -> MergeSettings:
    settings = workspace.config.memory.rules
    return MergeSettings(
        is_new=request.baseline is None,
        mined=request.mined,
        shadow_period=settings.shadow_period,
        enforce=settings.enforce,
        silenced=name in settings.disable,
        has_local_twin=(workspace.home.rules_folder / f"{name}.toml").exists(),
    )
