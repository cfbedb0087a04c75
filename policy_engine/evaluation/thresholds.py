"""The numbers that a rule compares its aggregates with, and the rule with one of them moved."""

from dataclasses import dataclass, replace

from policy_engine.cel import tree
from policy_engine.cel.program import Program

_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}


@dataclass(frozen=True)
class Threshold:
    """A number in a rule that an aggregate is compared with."""

    comparison: tree.Call
    literal: tree.Literal
    value: int | float
    operator: str
    """As it would read with the literal on the right."""


@dataclass(frozen=True)
class Variant:
    """A rule with `threshold` at another value."""

    threshold: Threshold
    value: int | float

    def of(self, node: tree.Node) -> tree.Node:
        """`node`, a part of the rule, as it is in this variant."""
        match node:
            case tree.Literal() if node is self.threshold.literal:
                return replace(node, value=self.value)
            case tree.Call():
                return replace(node, arguments=tuple(map(self.of, node.arguments)))
            case tree.Comprehension():
                return replace(node, over=self.of(node.over))
        return node


def find_thresholds(program: Program) -> list[Threshold]:
    """Each comparison of a literal number with an aggregate, or with a term that holds one."""
    found = []
    for node in tree.walk(program.root):
        if isinstance(node, tree.Call) and node.function in _MIRRORED:
            left, right = node.arguments
            for term, literal, operator in (
                (left, right, node.function),
                (right, left, _MIRRORED[node.function]),
            ):
                match literal:
                    case tree.Literal(
                        type=tree.INT | tree.UINT | tree.DOUBLE, value=int(value) | float(value)
                    ) if tree.has_aggregate(term):
                        found.append(Threshold(node, literal, value, operator))
    return sorted(found, key=lambda threshold: threshold.literal.start)
