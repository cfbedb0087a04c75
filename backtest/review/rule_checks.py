"""The checks that need no history: lint, and the rules' own tests."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from backtest.review.results import CheckName, ReviewCheck, ReviewFinding, Status
from backtest.testing.case_text import inline_table
from backtest.testing.files import RuleAndTests
from backtest.testing.play import run_tests
from backtest.testing.results import RuleResult
from harness_policy.text import clipped, counted
from policy_engine.rules.load import Problem, load_rule
from policy_engine.rules.source import RuleText

Checked = tuple[ReviewCheck, list[ReviewFinding]]


def concluded(name: CheckName, otherwise: Status, summary: str, findings: list[ReviewFinding]) -> Checked:
    failed = any(finding.severity == "error" for finding in findings)
    return ReviewCheck(name=name, status="failed" if failed else otherwise, summary=summary), findings


def unverified(check: CheckName, path: str, message: str, is_allowed: bool) -> ReviewFinding:
    if is_allowed:
        return ReviewFinding(severity="warning", check=check, path=path, message=message)
    return ReviewFinding(
        severity="error", check=check, path=path, message=f"{message}, or give --allow-unverified"
    )


def check_lint(rules: Sequence[RuleText]) -> Checked:
    files = [load_rule(text) for text in rules]
    findings = [
        finding
        for file in files
        for finding in _of_problems("lint", file.origin.path, (*file.errors, *file.warnings))
    ]
    faulty, warnings = sum(not file.rule for file in files), sum(len(file.warnings) for file in files)
    summary = f"{counted(len(files), 'rule')}: {faulty:,} with errors, {counted(warnings, 'warning')}."
    return concluded("lint", "passed" if files else "skipped", summary, findings)


def check_tests(rules: Sequence[RuleText], tests: Sequence[RuleText], needed: Collection[str]) -> Checked:
    """`needed` has the paths of the rules that fail without tests."""
    by_name, names = {text.stem: text for text in tests}, {text.stem for text in rules}
    results = run_tests([RuleAndTests(rule=rule, tests=by_name.get(rule.stem)) for rule in rules]).rules
    findings = [finding for result in results for finding in _of_result(result, result.path in needed)]
    stray = "there is no rule of this name; rename or remove this file"
    findings += [
        ReviewFinding(severity="error", check="tests", path=text.path, message=stray)
        for text in tests
        if text.stem not in names
    ]
    cases = [case.ok for result in results for case in result.cases]
    summary = f"{counted(sum(cases), 'case')} passed, {cases.count(False):,} failed."
    if untested := sum(not result.cases for result in results):
        summary += f" No case ran for {counted(untested, 'rule')}."
    return concluded(
        "tests", "unverified" if untested else "passed" if rules else "skipped", summary, findings
    )


def _of_result(result: RuleResult, needs_tests: bool) -> Iterator[ReviewFinding]:
    """A fault in the rule itself is left to lint."""
    if result.status == "untested":
        said = f"the rule has no tests; write them in {result.tests_path}"
        yield unverified("tests", result.path, said, is_allowed=not needs_tests)
    yield from _of_problems("tests", result.tests_path, result.test_errors)
    for case in result.cases:
        for mismatch in case.mismatches[:1]:
            expected = "a fire" if mismatch.expected == "fire" else "no fire"
            details = [clipped(inline_table({"at": mismatch.at, **mismatch.event}), 1000)]
            if others := case.total_mismatches - 1:
                details.append(f"and {others:,} more in this case")
            yield ReviewFinding(
                severity="error",
                check="tests",
                path=result.tests_path,
                line=mismatch.line,
                message=f"{case.name}: expected {expected}, but {mismatch.why}",
                details=details,
            )


def _of_problems(check: CheckName, path: str, problems: Iterable[Problem]) -> Iterator[ReviewFinding]:
    for problem in problems:
        yield ReviewFinding(
            severity="warning" if problem.reason == "lint" else "error",
            check=check,
            path=path,
            line=problem.line,
            column=problem.column,
            message=problem.message,
            details=problem.excerpt.splitlines(),
        )
