"""The matches of a plan over a span of the journal."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from aggregates.journal import Span
from aggregates.sql import Database, columns, run
from policy_engine.evaluation.plan import Plan
from policy_engine.evaluation.targets import key_fields, target_key
from policy_engine.rules.rule import Target

Match = tuple[int, int, *tuple[Any, ...]]
"""Journal time, seq, then each aggregate's value. A bare tuple, since a span can hold millions."""


@dataclass
class Matches:
    by_key: dict[str, list[Match]] = field(default_factory=lambda: defaultdict(list))
    """In journal order."""
    errors: int = 0
    first_error: Match | None = None


def find_matches(db: Database, plan: Plan, target: Target, span: Span) -> Matches:
    """Memory grows with the rows in `span`: cut a long one with `aggregates.slices.cut`."""
    keyed_by = key_fields(target, plan.program.kind)
    lists = ", ".join(
        f"list({name})" for name in ("time_us", "seq", *(f"a{i}" for i in range(len(plan.windows))))
    )
    groups = run(
        db,
        f"""SELECT {columns(("verdict", *keyed_by))}, {lists}
            FROM (SELECT *, {plan.verdict} AS verdict FROM ({plan.candidates(span, keyed_by)}) e)
            WHERE verdict IS NOT FALSE GROUP BY ALL""",
        plan.values,
    ).fetchall()

    found = Matches()
    while groups:
        verdict, *rest = groups.pop()
        rows: list[Match] = list(zip(*rest[len(keyed_by) :], strict=True))
        if verdict:
            found.by_key[target_key(target, dict(zip(keyed_by, rest, strict=False)))] += rows
        else:
            found.errors += len(rows)
            found.first_error = min(min(rows), found.first_error or rows[0])
    for rows in found.by_key.values():
        rows.sort()
    return found
