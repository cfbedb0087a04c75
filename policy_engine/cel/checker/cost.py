"""The most work and memory that one evaluation can take."""

from collections.abc import Iterable
from itertools import zip_longest
from math import prod
from typing import NamedTuple

from aggregates.schema import MAX_LIST_LENGTH, MAX_STRING_BYTES
from policy_engine.cel.errors import Fault
from policy_engine.cel.tree import (
    BYTES,
    STRING,
    Aggregate,
    Call,
    Comprehension,
    Field,
    Literal,
    Node,
    Variable,
    children,
)

MAX_COST = 5000
MAX_VALUE_BYTES = 2**20
_AGGREGATE_COST = 100
_LONGEST_CONVERSION = 32

_Shape = tuple[int, ...]
"""The greatest length at each level of a value: (64, 1024) for an event's list, () for a number."""


class _Estimate(NamedTuple):
    cost: int
    shape: _Shape


def checked_cost(root: Node) -> int:
    cost = _estimate(root, ()).cost
    if cost > MAX_COST:
        raise Fault.COST.at(root, limit=f"{MAX_COST:,}", found=f"{cost:,}")
    return cost


def _estimate(node: Node, variables: tuple[_Shape, ...]) -> _Estimate:
    if isinstance(node, Comprehension):
        return _comprehension(node, variables)
    parts = [_estimate(child, variables) for child in children(node)]
    shape = _shape(node, [part.shape for part in parts], variables)
    if isinstance(node, Aggregate):
        # The `kind` of each selector is free, so that writing the default changes nothing.
        return _Estimate(_AGGREGATE_COST + sum(part.cost for part in parts) - 1 - bool(node.reset), ())
    if isinstance(node, Call) and node.function == "invokes":
        return _Estimate(MAX_LIST_LENGTH, ())
    own = len(parts) - 1 if isinstance(node, Call) and node.function in ("&&", "||") else 1
    return _bounded(node, own + sum(part.cost for part in parts), shape)


def _comprehension(node: Comprehension, variables: tuple[_Shape, ...]) -> _Estimate:
    over = _estimate(node.over, variables)
    length, entry = over.shape[0], over.shape[1:]
    bodies = [_estimate(body, (*variables, entry)) for body in children(node)[1:]]
    shape = (length, *bodies[-1].shape) if node.transform else over.shape if node.macro == "filter" else ()
    return _bounded(node, over.cost + max(length, 1) * sum(body.cost for body in bodies), shape)


def _bounded(node: Node, cost: int, shape: _Shape) -> _Estimate:
    """A cheap expression can still double a string again and again."""
    if cost <= MAX_COST and (size := prod(max(length, 1) for length in shape)) > MAX_VALUE_BYTES:
        raise Fault.VALUE_SIZE.at(node, limit=f"{MAX_VALUE_BYTES:,}", found=f"{size:,}")
    return _Estimate(cost, shape)


def _shape(node: Node, parts: list[_Shape], variables: tuple[_Shape, ...]) -> _Shape:
    if not node.type.parameters and node.type not in (STRING, BYTES):
        return ()
    match node:
        case Literal(value=str(text) | bytes(text)):
            return (len(text.encode() if isinstance(text, str) else text),)
        case Field():
            return (MAX_LIST_LENGTH, MAX_STRING_BYTES) if node.type.parameters else (MAX_STRING_BYTES,)
        case Variable():
            return variables[node.level]
        case Call(function="list" | "map"):
            return (len(parts) // len(node.type.parameters), *_widest(parts))
        case Call(function="+"):
            return (parts[0][0] + parts[1][0], *_widest(parts)[1:])
        case Call(function="[]"):
            return parts[0][1:]
    return _widest(parts) or (_LONGEST_CONVERSION,)


def _widest(shapes: Iterable[_Shape]) -> _Shape:
    return tuple(max(lengths) for lengths in zip_longest(*shapes, fillvalue=0))
