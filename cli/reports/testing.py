"""New rules, their tests' results and captured cases, for a terminal."""

import json
from collections import Counter
from collections.abc import Iterator

from backtest.testing.case_text import inline_table
from backtest.testing.results import Captured, Mismatch, PartValue, RuleResult, SuiteReport
from cli.reports.rules import located
from harness_policy.text import clipped, counted, printable, shell_word
from policy_service.api.authoring import NewRule

_LABELS = {"passed": "ok", "failed": "FAILED", "error": "ERROR", "untested": "no tests"}
_VERDICTS = {
    "fired": "fires",
    "suppressed": "is suppressed by the cooldown",
    "no_match": "does not match",
    "error": "gives an evaluation error",
}


def print_new_rule(new: NewRule) -> None:
    for file in filter(None, (new.rule, new.tests)):
        print(printable(f"Wrote {file.path}"))
    print("\nEdit the rule, then:")
    for command in ("test", "backtest --sweep"):
        print(printable(f"  harness rules {command} {shell_word(new.rule.path)}"))


def print_captured(captured: Captured) -> None:
    if not captured.addition:
        print(printable(f"{captured.tests_path} holds this case already."))
        return
    print(printable(f"Added a case of {counted(captured.events, 'event')} to {captured.tests_path}"))
    print(f"Its last entry {_VERDICTS[captured.verdict]}, as in history.")
    for reading in captured.aggregates:
        print(printable(f"    {_equation(reading)}"))
    for note in (captured.left_out, *captured.notes):
        print(note)


def print_report(report: SuiteReport) -> None:
    for rule in report.rules:
        print(printable(f"{_LABELS[rule.status]:<9}{rule.rule}{_note(rule)}"))
    for rule in report.rules:
        of_tests = rule.test_errors + rule.test_warnings
        for path, errors in ((rule.path, rule.rule_errors), (rule.tests_path, of_tests)):
            if errors:
                print("", *located(path, errors), sep="\n")
        for line in _failures(rule):
            print(printable(line))
    print(f"\n{_summary(report)}")


def _note(rule: RuleResult) -> str:
    if rule.status == "untested":
        return f" (write them in {rule.tests_path})"
    if not rule.cases:
        return ""
    failed = sum(not case.ok for case in rule.cases)
    errors = f", {counted(rule.eval_errors, 'evaluation error')}" if rule.eval_errors else ""
    return f" ({f'{failed} of ' if failed else ''}{counted(len(rule.cases), 'case')}{errors})"


def _failures(rule: RuleResult) -> Iterator[str]:
    for case in rule.cases:
        for mismatch in case.mismatches:
            yield ""
            yield f"{rule.tests_path}:{mismatch.line}: {case.name}"
            yield from (f"    {label:<10}{text}" for label, text in _details(mismatch))
        if left_out := case.total_mismatches - len(case.mismatches):
            yield f"    and {left_out:,} more in this case"


def _details(mismatch: Mismatch) -> Iterator[tuple[str, str]]:
    yield "event", clipped(inline_table({"at": mismatch.at, **mismatch.event}), 1000)
    yield "expected", "a fire" if mismatch.expected == "fire" else "no fire"
    yield "actual", f"{'a fire' if mismatch.actual == 'fired' else 'no fire'}: {mismatch.why}"
    for reading in mismatch.aggregates:
        yield "value", _equation(reading)


def _equation(reading: PartValue) -> str:
    return f"{reading.expression} = {'error' if reading.value is None else json.dumps(reading.value)}"


def _summary(report: SuiteReport) -> str:
    cases = Counter(case.ok for rule in report.rules for case in rule.cases)
    rules = Counter(rule.status for rule in report.rules)
    parts = [f"{counted(cases[True], 'case')} passed, {cases[False]:,} failed" if cases else "No case ran"]
    if rules["error"]:
        parts.append(f"{counted(rules['error'], 'rule')} could not be tested")
    if rules["untested"]:
        parts.append(f"{counted(rules['untested'], 'rule')} without tests")
    if warnings := sum(len(rule.test_warnings) for rule in report.rules):
        parts.append(counted(warnings, "warning"))
    return "; ".join(parts)
