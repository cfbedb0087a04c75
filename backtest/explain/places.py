"""The places in the journal at which a rule is explained."""

from collections.abc import Sequence

from aggregates.journal import Span
from aggregates.schema import Kind
from policy_engine.evaluation.plan import rows_of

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
