"""Ruling out, without a query, live rows at which a rule is certainly false.

A query costs milliseconds, and a fleet sends hundreds of rows a second past dozens of rules. A screen
never finds a match: whatever it cannot rule out goes to the one evaluator.
"""

import operator
from collections.abc import Callable
from typing import Any

from policy_engine.cel import tree
from policy_engine.cel.program import Program
from policy_engine.live.ceilings import Ceiling, Row

Guess = Callable[[Row], Any]
"""Gives a node's exact value at a row, or None where it cannot tell."""

_EXACT_TYPES = (tree.STRING, tree.BOOL, tree.INT, tree.list_of(tree.STRING))
_FUNCTIONS: dict[str, Callable[..., object]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "!": operator.not_,
    "in": lambda entry, entries: entry in entries,
    "list": lambda *entries: list(entries),
    "contains": operator.contains,
    "startsWith": str.startswith,
    "endsWith": str.endswith,
}


class Screen:
    def __init__(self, program: Program) -> None:
        self.ceilings: list[Ceiling] = []
        """The caller keeps these up to date with every row of the journal."""
        self._guess = _unknown if program.kind == "tick" else self._compile(program.root)

    def passes(self, row: Row) -> bool:
        return self._guess(row) is not False

    def _compile(self, node: tree.Node) -> Guess:
        if node.type not in _EXACT_TYPES:
            return _unknown
        match node:
            case tree.Literal(value=value):
                return lambda row: value
            case tree.Field(name=name):
                return operator.itemgetter(name)
            case tree.Aggregate(function="exists"):
                return self._reaches(node, 1)
            case tree.Call(
                function=">=" | "==" | ">",
                arguments=(tree.Aggregate() as call, tree.Literal(type=tree.INT, value=int(bound))),
            ):
                return self._reaches(call, bound + (node.function == ">"))
            case tree.Call(function="&&" | "||"):
                return _absorbing(node.function == "||", [*map(self._compile, node.arguments)])
            case tree.Call() if node.function in _FUNCTIONS:
                return _strict(_FUNCTIONS[node.function], [*map(self._compile, node.arguments)])
        return _unknown

    def _reaches(self, call: tree.Aggregate, least: int) -> Guess:
        if not Ceiling.suits(call):
            return _unknown
        self.ceilings.append(ceiling := Ceiling(call))
        return lambda row: False if ceiling.at(row) < least else None


def _unknown(row: Row) -> None:
    return None


def _absorbing(decisive: bool, operands: list[Guess]) -> Guess:
    def guess(row: Row) -> bool | None:
        result: bool | None = not decisive
        for operand in operands:
            if (value := operand(row)) == decisive:
                return decisive
            if value is None:
                result = None
        return result

    return guess


def _strict(function: Callable[..., object], arguments: list[Guess]) -> Guess:
    def guess(row: Row) -> object:
        values = [argument(row) for argument in arguments]
        return None if None in values else function(*values)

    return guess
