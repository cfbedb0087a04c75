"""Confining a compiled expression to some repos: the events that it is evaluated at, and those it counts.

Everything after the compiler works on the tree, so all of it obeys, the shortcuts too.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache

from aggregates.schema import REPO_PATTERN
from policy_engine.cel import tree
from policy_engine.cel.program import Program


@lru_cache(maxsize=256)
def restricted(program: Program, patterns: tuple[str, ...]) -> Program:
    """`source` and `normalised` stay as the author wrote them. A tick is in no repo, and is still seen."""
    regex = _regex(patterns)
    added = f'event.repo.matches("{regex}")'
    place = len(program.source), len(program.source) + len(added)
    pattern = tree.Literal(*place, tree.STRING, regex)
    root = _confined(program.root, pattern)
    if program.kind != "tick":
        test = tree.Call(*place, tree.BOOL, "matches", (tree.Field(*place, tree.STRING, "repo"), pattern))
        root = tree.Call(0, place[1], tree.BOOL, "&&", (*tree.operands(root, "&&"), test))
    return replace(
        program,
        added=added,
        root=root,
        aggregates=tuple(node for node in tree.walk(root) if isinstance(node, tree.Aggregate)),
        conjuncts=tree.operands(root, "&&"),
    )


def _regex(patterns: Iterable[str]) -> str:
    """`*` stands for any text. No pattern has a quote, a bracket, `^` or a backslash."""

    def piece(char: str) -> str:
        return ".*" if char == "*" else char if char.isalnum() or char in "/-_" else f"[{char}]"

    return "^(" + "|".join("".join(map(piece, pattern)) for pattern in patterns) + ")$"


def _confined(node: tree.Node, pattern: tree.Literal) -> tree.Node:
    def inner(part: tree.Node) -> tree.Node:
        return _confined(part, pattern)

    def narrowed(selector: tree.Selector) -> tree.Selector:
        return selector and (*((key, inner(value)) for key, value in selector), (REPO_PATTERN, pattern))

    match node:
        case tree.Call():
            return replace(node, arguments=tuple(map(inner, node.arguments)))
        case tree.Comprehension(predicate=predicate, transform=transform):
            predicate, transform = predicate and inner(predicate), transform and inner(transform)
            return replace(node, over=inner(node.over), predicate=predicate, transform=transform)
        case tree.Aggregate():
            return replace(node, selector=narrowed(node.selector), reset=narrowed(node.reset))
    return node
