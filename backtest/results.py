"""What a backtest found. Every report is a rendering of these models."""

from datetime import datetime

from aggregates.model import Model
from aggregates.schema import Kind
from policy_engine.authority import Level
from policy_engine.rules.lint import RuleCheck
from policy_engine.rules.rule import Target


class HoldSpan(Model):
    """How long a fire holds its target when the rule is enforced."""

    since: datetime
    until: datetime | None
    """None if the hold still stands at the end of the backtest."""


class Fire(Model):
    id: str
    at: datetime
    seq: int
    """0 for a tick."""
    event_id: str
    target: str
    level: Level
    aggregates: list[bool | int | None]
    """In source order. None where a selector's value was an error that the expression absorbed."""
    message: str
    harness: str
    run: str
    repo: str
    branch: str
    path: str
    hold: HoldSpan | None = None


class ErrorExample(Model):
    event_id: str
    at: datetime
    expression: str
    cause: str


class Missing(Model):
    """A sort of event that the rule needs, and of which the journal has none in the span."""

    events: str
    source: str


class RuleBacktest(Model):
    rule: str
    description: str
    source: str
    """`starter`, `local`, or `file` for one given as an argument."""
    hash: str
    expression_hash: str
    on: Kind
    when: str
    aggregate_calls: list[str]
    target: Target
    cooldown: str
    declared_level: Level
    level: Level
    enforced: bool
    rows: int
    """How many rows of the rule's kind were evaluated."""
    suppressed: int
    eval_errors: int
    error_example: ErrorExample | None = None
    missing: Missing | None = None
    warnings: list[str]
    fires: list[Fire]


class Backtest(Model):
    since: datetime
    until: datetime
    rows: int
    earlier_rows: int
    """How many rows the journal holds before `since`."""
    rules: list[RuleBacktest]
    disabled: list[RuleCheck]
    """The rules that did not load."""
