"""Which values a sweep tries for each threshold, and what it found at them."""

from decimal import Decimal
from math import isfinite
from sys import float_info

from backtest.results import Sweep, SweepPoint
from policy_engine.cel import tree
from policy_engine.cel.program import Program
from policy_engine.evaluation.matches import Scope, target_of
from policy_engine.evaluation.replay import RuleTally
from policy_engine.evaluation.thresholds import Threshold, Variant, find_thresholds

_POINTS = 5
_STEPS_OF_ONE_UP_TO = 12
_ROUND_STEPS = (Decimal(5), Decimal("2.5"), Decimal(2), Decimal(1))
_RANGES: dict[tree.Type, tuple[float, float]] = {
    tree.INT: (-(2**63), 2**63 - 1),
    tree.UINT: (0, 2**64 - 1),
    tree.DOUBLE: (-float_info.max, float_info.max),
}


def variants_to_try(program: Program) -> list[Variant]:
    return [
        Variant(threshold, value) for threshold in find_thresholds(program) for value in neighbours(threshold)
    ]


def neighbours(threshold: Threshold) -> list[int | float]:
    """Four values at even steps from the present one: two on each side, where there is room."""
    value, whole = threshold.value, threshold.literal.type != tree.DOUBLE
    if not isfinite(value):
        return []
    present = Decimal(str(value))
    step = _step(abs(present), whole)
    least, most = _RANGES[threshold.literal.type]
    if value >= 0:
        # Of a count, `>= 0` is always true and `< 0` never, so neither is worth a point.
        least = 1 if whole and threshold.operator in (">=", "<") else 0
    number = int if whole else float
    below = [number(present - steps * step) for steps in range(1, _POINTS)]
    above = [number(present + steps * step) for steps in range(1, _POINTS)]
    nearest_first = [each for pair in zip(below, above, strict=True) for each in pair]
    return sorted([each for each in nearest_first if least <= each <= most][: _POINTS - 1])


def _step(size: Decimal, whole: bool) -> Decimal:
    """The largest round number that is at most a quarter of `size`."""
    if whole and size <= _STEPS_OF_ONE_UP_TO:
        return Decimal(1)
    quarter = size / 4 or Decimal("0.1")
    steps = (step.scaleb(quarter.adjusted()) for step in _ROUND_STEPS)
    return next(step for step in steps if step <= quarter and not (whole and step % 1))


def describe_sweep(program: Program, variants: list[Variant], tally: RuleTally) -> list[Sweep]:
    """`tally` is that of a replay with `variants`."""
    sweeps = []
    for threshold in find_thresholds(program):
        points = [_point(threshold.value, len(tally.fires), tally.last_fires, tally.scope)] + [
            _point(variant.value, count.fires, count.last_fires, tally.scope)
            for variant, count in zip(variants, tally.variants, strict=True)
            if variant.threshold.literal is threshold.literal
        ]
        text = program.source[threshold.comparison.start : threshold.comparison.end]
        sweeps.append(
            Sweep(
                comparison=" ".join(text.split()),
                value=threshold.value,
                points=sorted(points, key=lambda point: point.value),
            )
        )
    return sweeps


def _point(value: int | float, fires: int, last_fires: dict[str, int], scope: Scope) -> SweepPoint:
    targets = {target_of(scope, key) for key in last_fires if key}
    return SweepPoint(value=value, fires=fires, targets=len(targets))
