"""The rows that a rule's aggregates counted."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from aggregates.sql import Database, run
from aggregates.windows import counted_seqs
from backtest.explain.places import Place, subject_ids, subjects_at
from policy_engine.cel.program import Program
from policy_engine.evaluation.plan import Plan


@dataclass(frozen=True)
class CountedRows:
    """Empty where a selector's value is an error."""

    total: int = 0
    seqs: list[int] = field(default_factory=list)
    """In journal order. Under a limit, the latest of the `total`."""
    reset_seq: int | None = None
    """The latest row in the window that matches the reset."""
    expired_seq: int | None = None
    """The latest row that a window of twice the length would have counted as well."""


def counted_at_each(
    db: Database, program: Program, places: Sequence[Place], most: int | None
) -> list[list[CountedRows]]:
    """For each place, which must be of the program's kind, what each aggregate counted there."""
    plan, (subjects, span) = Plan.of(program), subjects_at(program.kind, places)
    found = [
        {
            subject_id: CountedRows(*rest)
            for subject_id, *rest in run(
                db, counted_seqs(subjects, window, span, most), plan.values
            ).fetchall()
        }
        for window in plan.windows
    ]
    return [
        [by_subject.get(subject_id, CountedRows()) for by_subject in found]
        for subject_id in subject_ids(program.kind, places)
    ]
