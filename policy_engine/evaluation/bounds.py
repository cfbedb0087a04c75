"""An optimisation: finding the value that an aggregate must reach for a condition to be true.

Backtests, the live prefilter and the replay of live rows each use it to leave out rows before the one
evaluator decides. It never finds a match, so without it every result is the same, only slower.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from policy_engine.cel import tree
from policy_engine.evaluation.thresholds import Variant


class Bound(NamedTuple):
    """A condition is not true while the aggregate `call` is below `least`. For `exists`, that counts rows."""

    call: tree.Aggregate
    least: int


def bound_of(condition: tree.Node) -> Bound | None:
    match condition:
        case tree.Aggregate(function="exists"):
            return Bound(condition, 1)
        case tree.Call(
            function=">=" | "==" | ">",
            arguments=(tree.Aggregate() as call, tree.Literal(type=tree.INT, value=int(value))),
        ):
            return Bound(call, value + (condition.function == ">"))
    return None


def counting_bounds(conjuncts: Iterable[tree.Node]) -> list[Bound]:
    """Those on aggregates that count, which more rows never lower. A sum may have negative terms."""
    return [bound for bound in map(bound_of, conjuncts) if bound and bound.call.function != "sum"]


def loosest(conjunct: tree.Node, variants: Sequence[Variant]) -> int:
    """The value below which `conjunct` is true neither in the rule nor in any variant; 0 if there is none."""
    forms = [conjunct, *(variant.of(conjunct) for variant in variants)]
    bounds = list(filter(None, map(bound_of, forms)))
    return min(bound.least for bound in bounds) if len(bounds) == len(forms) else 0
