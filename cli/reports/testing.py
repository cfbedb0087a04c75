"""The results of rules' tests, for a terminal."""

import json
from collections import Counter
from collections.abc import Iterator

from aggregates.text import clipped, counted, printable
from backtest.testing.results import Mismatch, Report, RuleResult
from cli.reports.lint import problem_lines
from policy_engine.rules.lint import RuleCheck

_LABELS = {"passed": "ok", "failed": "FAILED", "error": "ERROR", "untested": "no tests"}


def print_report(report: Report) -> None:
    for rule in report.rules:
        print(printable(f"{_LABELS[rule.status]:<9}{rule.rule}{_note(rule)}"))
    for rule in report.rules:
        for path, errors in ((rule.path, rule.rule_errors), (rule.tests_path, rule.test_errors)):
            if errors:
                check = RuleCheck(rule=rule.rule, path=path, ok=False, hash=None, errors=errors, warnings=[])
                print("", *problem_lines([check]), sep="\n")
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
    fields = {"at": mismatch.at, **mismatch.event}
    pairs = (
        f"{key} = {clipped(json.dumps(value, ensure_ascii=False), 200)}" for key, value in fields.items()
    )
    yield "event", f"{{ {', '.join(pairs)} }}"
    yield "expected", "a fire" if mismatch.expected == "fire" else "no fire"
    yield "actual", f"{'a fire' if mismatch.actual == 'fired' else 'no fire'}: {mismatch.why}"
    for reading in mismatch.aggregates:
        yield (
            "value",
            f"{reading.expression} = {'error' if reading.value is None else json.dumps(reading.value)}",
        )


def _summary(report: Report) -> str:
    cases = Counter(case.ok for rule in report.rules for case in rule.cases)
    rules = Counter(rule.status for rule in report.rules)
    parts = [f"{counted(cases[True], 'case')} passed, {cases[False]:,} failed" if cases else "No case ran"]
    if rules["error"]:
        parts.append(f"{counted(rules['error'], 'rule')} could not be tested")
    if rules["untested"]:
        parts.append(f"{counted(rules['untested'], 'rule')} without tests")
    return "; ".join(parts)
