"""Running rules' tests, from the texts of their files."""

from collections.abc import Sequence
from pathlib import Path

from backtest.testing.cases import Suite, read_suite
from backtest.testing.files import RuleAndTests, tests_file_of
from backtest.testing.play import Played, ScratchJournal, play
from backtest.testing.results import CaseResult, RuleResult, SuiteReport
from harness_policy.store.database import scratch_store
from policy_engine.rules.load import load_rule
from policy_engine.rules.rule import Rule

_MISMATCHES_SHOWN = 3


def run_tests(pairs: Sequence[RuleAndTests]) -> SuiteReport:
    """A result for each pair, in order. It reads no file and no store, and a fault in a text never raises."""
    results, runnable = [], []
    for pair in pairs:
        file = load_rule(pair.rule)
        result = RuleResult(
            rule=file.name,
            path=pair.rule.path,
            tests_path=pair.tests.path if pair.tests else str(tests_file_of(Path(pair.rule.path))),
            status="untested" if file.rule and not pair.tests else "error",
            rule_errors=list(file.errors),
        )
        results.append(result)
        if file.rule and pair.tests:
            suite = read_suite(pair.tests, file.rule.on)
            result.test_errors = suite.problems
            if not suite.problems:
                runnable.append((result, file.rule, suite))
    if runnable:
        with scratch_store() as db:
            stage = ScratchJournal(db, [suite for *_, suite in runnable])
            for result, rule, suite in runnable:
                _fill(result, stage, rule, suite)
    return SuiteReport(ok={result.status for result in results} - {"untested"} == {"passed"}, rules=results)


def _fill(result: RuleResult, stage: ScratchJournal, rule: Rule, suite: Suite) -> None:
    result.test_errors = suite.problems
    if suite.problems:
        return
    result.test_warnings = suite.warnings()
    for number, played in enumerate(play(stage, rule, suite.cases)):
        result.cases.append(_case_result(played, suite, number))
        result.eval_errors += played.eval_errors
    result.status = "passed" if all(case.ok for case in result.cases) else "failed"


def _case_result(played: Played, suite: Suite, number: int) -> CaseResult:
    surprises, entries = played.surprises(), played.timeline.entries
    shown, line = surprises[:_MISMATCHES_SHOWN], suite.line("case", number)
    lines = [
        suite.line("case", number, "events", entries[place]) if place in entries else line for place in shown
    ]
    return CaseResult(
        name=played.timeline.case.name,
        line=line,
        ok=not surprises,
        total_mismatches=len(surprises),
        mismatches=played.mismatches(shown, lines),
    )
