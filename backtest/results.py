"""What a backtest found. Every report is a rendering of these models."""

from datetime import datetime

from pydantic import Field

from aggregates.details import FireDetails
from aggregates.schema import Kind
from harness_policy.models import Model
from policy_engine.levels import Level
from policy_engine.rules.load import RuleCheck
from policy_engine.rules.rule import Target


class HoldSpan(Model):
    """How long a fire holds its target when the rule is enforced."""

    since: datetime
    until: datetime | None
    """None if the hold still stands at the end of the backtest."""


class Fire(Model):
    """A fire that a replay found."""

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
    machine: str = ""
    hold: HoldSpan | None = None
    commands: list[str] = []
    args: list[str] = []
    """These two are the event's, if they were asked for."""
    quoted: list[str] = []
    """The tool and the programs, if the message names them."""
    details: FireDetails | None = None
    """Only for the moments, and for as many of a rule's latest fires as were asked for."""


class ErrorExample(Model):
    """The first event at which a rule gave an error, and why."""

    event_id: str
    at: datetime
    expression: str
    cause: str


class Missing(Model):
    """A sort of event that the rule needs, and of which the journal has none in the span."""

    events: str
    source: str


class Unseen(Model):
    """How many of the span's calls the rule could not judge."""

    without_text: int
    """The rule reads `commands` or `args`, and the history has neither for these."""
    without_start: int
    """The rule is on `call`, and the history has only the results of these."""
    withheld: bool
    """Whether the text was kept from this caller, stored or not."""


class Baseline(Model):
    """The rule that another was compared against."""

    rule: str
    source: str
    hash: str
    on: Kind
    when: str
    target: Target
    cooldown: str
    declared_level: Level
    instruction: str = ""


class SweepPoint(Model):
    """One value of a threshold, and the fires that it would give."""

    value: int | float
    fires: int
    targets: int


class Sweep(Model):
    """What a rule would have done with one threshold moved, and all else as it is."""

    comparison: str
    """As the rule spells it, on one line."""
    value: int | float
    """The present one."""
    points: list[SweepPoint]
    """By rising value. The present one is among them."""


class Outcomes(Model):
    """How some runs ended."""

    known: dict[str, int] = {}
    """Runs by outcome, commonest first."""
    unknown: int = 0
    """Runs that are still open, or closed without an outcome."""


class FiredOutcomes(Outcomes):
    """How the runs that a rule fired on ended. Each is in one of `known`, `unknown` and `at_close`."""

    at_close: int = 0
    """Runs on which the rule first fired at or after the close, which predicts nothing."""
    median_lead_seconds: float | None = None
    """From a run's first fire to its close, over the runs in `known`."""


class Interruptions(Model):
    """What a rule that answers agents would have met with. Each of its fires is one call, or one turn."""

    per_thousand: float
    """Its fires for each 1,000 calls or turns."""
    sessions: int
    all_sessions: int
    """Those with a call, or a turn's end, in the span."""
    refused_by_person: int
    """Its fires on calls that the person refused when the agent asked."""


class RuleBacktest(Model):
    """What one rule would have done over the span."""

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
    unseen: Unseen | None = None
    warnings: list[str]
    unpriced_models: list[str] = []
    """For a rule that reads `cost_cents`, the models whose use that leaves out. Blank once redacted."""
    fires: list[Fire]
    outcomes: FiredOutcomes = Field(default_factory=FiredOutcomes)
    sweep: list[Sweep] | None = None
    """One for each threshold, in source order. None unless a sweep was asked for."""
    against: Baseline | None = None
    """None without a baseline, as are the next three. Two fires are the same if their event is."""
    gained: list[Fire] | None = None
    lost: list[Fire] | None = None
    """These are the baseline's fires, with its ids."""
    kept: int | None = None
    instruction: str = ""
    """The message as written, if the declared level gives it to agents."""
    interruptions: Interruptions | None = None
    """None unless the declared level is `advise`, `ask` or `deny`."""


class Backtest(Model):
    """What some rules would have done over a span of the journal."""

    since: datetime
    until: datetime
    rows: int
    earlier_rows: int
    """How many the journal holds before `since`, counted as `rows` are."""
    outcomes: Outcomes
    """Of all runs with an event in the span."""
    rules: list[RuleBacktest]
    disabled: list[RuleCheck]
    """The rules that did not load."""
    moments: list[str] | None = None
    """The ids of the few fires most worth a look, strongest level first. None unless they were asked for."""
