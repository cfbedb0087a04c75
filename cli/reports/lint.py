"""Problems in rule files, as a compiler prints them."""

from collections.abc import Iterable
from textwrap import indent

from harness_policy.text import counted, printable
from policy_engine.rules.load import Lint, RuleCheck


def problem_lines(checks: Iterable[RuleCheck]) -> Iterable[str]:
    for check in checks:
        for problem in (*check.errors, *check.warnings):
            label = "warning" if problem.reason == "lint" else f"error ({problem.reason})"
            yield printable(f"{check.path}:{problem.line}:{problem.column}: {label}: {problem.message}")
            if problem.excerpt:
                yield indent(problem.excerpt, "    ")


def print_lint(result: Lint) -> None:
    for line in problem_lines(result.rules):
        print(line)
    faulty = sum(not check.ok for check in result.rules)
    warnings = sum(len(check.warnings) for check in result.rules)
    print(f"{counted(len(result.rules), 'rule')}: {faulty:,} with errors, {counted(warnings, 'warning')}")
