"""What running a rule's tests found. Terminal and JSON are renderings of these models."""

from typing import Any, Literal

from backtest.explain.results import Verdict
from harness_policy.models import Model
from policy_engine.rules.load import Problem

Status = Literal["passed", "failed", "error", "untested"]


class PartValue(Model):
    """The value of one part of a rule."""

    expression: str
    value: bool | int | None
    """None for an evaluation error."""


class Mismatch(Model):
    """An event or tick at which the rule did not do what the case says."""

    line: int
    """In the test file: the event's, or the case's for a tick that it does not list."""
    at: str
    """Since the case's start."""
    event: dict[str, Any]
    """As written, with the case's defaults."""
    expected: Literal["fire", "no_fire"]
    actual: Verdict
    why: str
    conditions: list[PartValue] = []
    aggregates: list[PartValue] = []
    """In source order."""


class CaseResult(Model):
    """The result of one test case."""

    name: str
    line: int
    ok: bool
    total_mismatches: int
    mismatches: list[Mismatch]
    """The first few."""


class RuleResult(Model):
    """The result of one rule's tests."""

    rule: str
    path: str
    tests_path: str
    """Where its test file is, or would be."""
    status: Status
    rule_errors: list[Problem] = []
    test_errors: list[Problem] = []
    test_warnings: list[Problem] = []
    cases: list[CaseResult] = []
    eval_errors: int = 0
    """Events at which the expression gave an error, which is no match."""


class SuiteReport(Model):
    """The results of the tests of all the rules asked for."""

    ok: bool
    """Some case ran, none failed, and every file could be read."""
    rules: list[RuleResult]


class Captured(Model):
    """A test case made from real history."""

    rule: str
    tests_path: str
    addition: str
    """The text to append to the test file. Empty if the file holds this case already."""
    events: int
    verdict: Verdict
    aggregates: list[PartValue]
    left_out: str
    """What history holds and the case does not, in a sentence."""
    kept: list[str]
    """The sorts of identifier, such as `path`, of which the case holds real values that the rule needs."""
    notes: list[str]
