"""The matches of a plan over a span of the journal."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

from aggregates.journal import Span
from aggregates.sql import Database, columns, run
from policy_engine.evaluation.plan import Plan
from policy_engine.evaluation.targets import Scope, key_fields, target_key

Match = tuple[int, int, *tuple[Any, ...]]
"""Journal time, seq, then each aggregate's value. A bare tuple, since a span can hold millions."""


@dataclass
class Matches:
    by_key: dict[str, list[Match]] = field(default_factory=lambda: defaultdict(list))
    """In journal order."""
    errors: int = 0
    first_error: Match | None = None
    of_variants: list[dict[str, list[list[int]]]] = field(default_factory=list)
    """For each of the plan's variants and each key, the times of its matches, as several sorted lists."""

    def only(self, keep: Callable[[Match], bool]) -> "Matches":
        return replace(self, by_key={key: [*filter(keep, rows)] for key, rows in self.by_key.items()})


def find_matches(db: Database, plan: Plan, target: Scope, span: Span, few: bool = False) -> Matches:
    """Memory grows with the rows in `span`: cut a long one with `aggregates.slices.cut`.

    `few` is as for `Plan.candidates`.
    """
    keyed_by = key_fields(target, plan.program.kind)
    # A row that only a variant matches crosses into Python as its time alone.
    lists = "".join(
        f", list({name}) FILTER (verdict IS NOT FALSE)"
        for name in ("seq", *(f"a{i}" for i in range(len(plan.windows))))
    )
    variants = [f"variant{index}" for index in range(len(plan.variants))]
    verdicts = "".join(
        f", ({sql}) IS TRUE AS {name}" for sql, name in zip(plan.variants, variants, strict=True)
    )
    groups = run(
        db,
        f"""SELECT {columns(("verdict", *variants, *keyed_by))}, list(time_us){lists}
            FROM (SELECT *, {plan.verdict} AS verdict{verdicts}
                  FROM ({plan.candidates(span, keyed_by, few)}) e)
            WHERE {" OR ".join(["verdict IS NOT FALSE", *variants])} GROUP BY ALL""",
        plan.values,
    ).fetchall()

    found = Matches(of_variants=[defaultdict(list) for _ in variants])
    while groups:
        verdict, *rest = groups.pop()
        matched_in, rest = rest[: len(variants)], rest[len(variants) :]
        key = target_key(target, dict(zip(keyed_by, rest, strict=False)))
        if any(matched_in):
            times = sorted(rest[len(keyed_by)])
            for by_key in compress(found.of_variants, matched_in):
                by_key[key].append(times)
        if verdict is False:
            continue
        rows: list[Match] = list(zip(*rest[len(keyed_by) :], strict=True))
        if verdict:
            found.by_key[key] += rows
        else:
            found.errors += len(rows)
            found.first_error = min(min(rows), found.first_error or rows[0])
    for rows in found.by_key.values():
        rows.sort()
    return found
