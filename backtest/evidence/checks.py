"""Judging a rule's measurements. What nothing tried is `unverified`, never `passed`."""

from aggregates.text import counted
from backtest.evidence.packet import BacktestMeasurement, CasesMeasurement, Check, Measurements, Status


def judge(measurements: Measurements) -> list[Check]:
    lint, cases, backtest = measurements
    return [
        make_check(
            "lint",
            "harness rules lint",
            ("passed", f"The rule loads, with {counted(lint.warnings, 'warning')}."),
            "The file is a valid rule, and its expression is well typed and within the cost limit.",
            ["That the expression means what its description says."],
        ),
        make_check(
            "tests",
            "harness rules test",
            _of_cases(cases),
            "The rule fires on the events of its test file where that file expects it, and on no others.",
            ["That the expectations are right.", "What the rule does on events unlike those in the tests."],
        ),
        make_check(
            "backtest",
            "harness rules backtest",
            _of_backtest(backtest),
            "Over this span of the journal, with cooldowns starting empty, the rule gives the listed fires.",
            [
                "That the fires are real problems, or that none was missed.",
                "That the journal holds all that the agents did.",
                "How often the rule will fire in future, or how agents behave once it acts.",
            ],
        ),
    ]


def make_check(name: str, oracle: str, verdict: tuple[Status, str], proves: str, limits: list[str]) -> Check:
    status, reason = verdict
    proven = [proves] if status == "passed" else []
    return Check(name=name, oracle=oracle, status=status, reason=reason, proves=proven, doesNotProve=limits)


def _of_cases(cases: CasesMeasurement) -> tuple[Status, str]:
    if cases.file_errors:
        return "failed", "The test file does not load."
    if cases.failed:
        return "failed", f"{cases.failed:,} of {counted(cases.passed + cases.failed, 'case')} failed."
    if not cases.passed:
        return "unverified", "The rule has no tests."
    return "passed", f"{counted(cases.passed, 'case')} passed."


def _of_backtest(backtest: BacktestMeasurement) -> tuple[Status, str]:
    if backtest.sources_silent:
        return "unverified", "The sources were silent: the span has none of the events that the rule needs."
    if not backtest.fires:
        return "unverified", f"The rule never fired in {counted(backtest.events, 'event')}."
    return "passed", f"{counted(backtest.fires, 'fire')} in {counted(backtest.events, 'event')}."
