"""An explanation. Terminal, JSON and HTML are renderings of these models."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal

from aggregates.details import FireDetails
from aggregates.journal import Span
from aggregates.schema import Kind
from fleet_memory.ingest.excerpt import Excerpt
from harness_policy.models import Model
from policy_engine.evaluation.plan import rows_of
from policy_engine.levels import Action, Level
from policy_engine.rules.rule import Target

Place = tuple[int, int]
"""A journal time and a seq. A tick's seq is `AFTER_EVENTS`."""


def subject_ids(kind: Kind, places: Sequence[Place]) -> list[int]:
    """The `subject_id` that the evaluator gives each place."""
    return [time if kind == "tick" else seq for time, seq in places]


def subjects_at(kind: Kind, places: Sequence[Place]) -> tuple[str, Span]:
    """A query for the evaluator's subjects at `places`, and the span that holds them. It binds `$kind`."""
    span = Span(min(places)[0], max(places)[0])
    ids = f"SELECT unnest('{subject_ids(kind, places)}'::JSON::BIGINT[])"
    return f"SELECT * FROM ({rows_of(kind, span)}) WHERE subject_id IN ({ids})", span


Verdict = Literal["fired", "suppressed", "no_match", "error", "wrong_kind"]
Mode = Literal["active", "shadow", "suspended", "disabled", "not_loaded", "unknown"]
"""`not_loaded` is for a rule file given as an argument, or one that the service has yet to read. `unknown` is
for a policy repo's rule where the shadow clocks are not at hand, as with a snapshot."""


class JournalRow(Model):
    """A journal row, as an explanation shows it."""

    seq: int
    """0 for a tick."""
    at: datetime
    """The journal time."""
    event: dict[str, Any]
    """As `harness events --json` gives it: empty fields are left out."""


class ExpressionFailure(Model):
    """An expression that gave an error, and why."""

    expression: str
    """The innermost part that gave the error."""
    cause: str


class Condition(Model):
    """One operand of the outermost `&&`."""

    expression: str
    value: bool | None
    """None for an error."""
    error: ExpressionFailure | None
    reads: dict[str, Any]
    """The values that it reads outside its aggregates, by their spelling: `event.tool`, `now`."""
    aggregates: list[int]
    """Positions in `Explanation.aggregates`."""


class AggregateReading(Model):
    """The value of one aggregate call, and the rows behind it."""

    call: str
    function: str
    field: str | None
    value: bool | int | None
    """None for an error."""
    window: str
    after: datetime
    """The window holds the rows later than this, up to the evaluated one."""
    selector: dict[str, str | bool | None]
    """With the values that it had at this event. None for an error."""
    reset: dict[str, str | bool | None]
    total_rows: int
    rows: list[JournalRow]
    """The latest of the `total_rows` that it counted, in journal order."""
    reset_row: JournalRow | None
    """The latest row in the window that matches `reset`."""
    expired_row: JournalRow | None
    """The latest row that a window of twice the length would have counted as well."""


class Cooldown(Model):
    """A rule's cooldown, and the fire that started it if one is running."""

    length: str
    until: datetime | None = None
    """When the target may fire again: after this fire, or after `started_by`."""
    started_by: str | None = None
    """The id of the earlier fire whose cooldown was running at this event."""
    replayed_since: datetime | None = None
    """Where the replay began, with no cooldown running. None if there was no replay."""


class Explanation(Model):
    """Why a rule did or did not fire at one event."""

    rule: str
    description: str
    source: str
    hash: str
    on: Kind
    verdict: Verdict
    summary: str
    """The verdict and its cause, in a sentence."""
    fire_id: str | None
    message: str | None
    """The fire's message."""
    row: JournalRow
    conditions: list[Condition]
    aggregates: list[AggregateReading]
    """In source order."""
    target: Target
    key: str
    """The run, harness or node that a fire acts on, and that the cooldown is kept for."""
    cooldown: Cooldown
    mode: Mode
    mode_reason: str | None
    declared_level: Level
    level: Level
    level_reason: str
    action: Action | None = None
    """What the service did. Set exactly for a logged fire, whose mode and level are those of its time."""
    notes: list[str] = []
    details: FireDetails | None = None
    """None for an event of the wrong kind."""
    context: Excerpt | None = None
    """None unless it was asked for."""
