"""Boiling cel-python's parse tree down to a small untyped one of bounded depth."""

import math
from dataclasses import dataclass, replace
from typing import Literal as OneOf

import lark

from policy_engine.cel.errors import Fault
from policy_engine.cel.parser.grammar import MAX_DEPTH, ParseTree, parse_tree
from policy_engine.cel.parser.tokens import Token, string_value
from policy_engine.cel.tree import BOOL, BYTES, DOUBLE, INT, NULL, STRING, UINT, Literal

_CHAINS = {"conditionalor": "||", "conditionaland": "&&"}
_NUMBERS = ("INT_LIT", "FLOAT_LIT")


@dataclass(frozen=True)
class Form:
    """Anything but a literal. Its name and parts are as in `tree.Call`."""

    start: int
    end: int
    sort: OneOf["name", "select", "operator", "function", "method"]
    name: str
    parts: tuple["Form | Literal", ...] = ()


Syntax = Form | Literal


def parse(source: str) -> Syntax:
    return _convert(parse_tree(source), 0)


def _convert(tree: ParseTree, depth: int) -> Syntax:
    tree = _unwrapped(tree)
    span = _span(tree)
    if depth > MAX_DEPTH:
        raise Fault.TOO_DEEP.at(span, limit=MAX_DEPTH)
    if tree.data == "literal":
        return _literal(_leaf(tree, 0))
    if tree.data == "member_object":
        raise Fault.NO_MESSAGES.at(span)
    if tree.data == "unary" and _leaf(tree, 0).text == "-":
        operand = _unwrapped(_branches(tree)[1])
        if operand.data == "literal" and (number := _leaf(operand, 0)).sort in _NUMBERS:
            return _literal(span._replace(sort=number.sort, text="-" + number.text))
    form, branches = _shape(tree, span)
    return replace(form, parts=tuple(_convert(branch, depth + 1) for branch in branches))


def _shape(tree: ParseTree, span: Token) -> tuple[Form, list[ParseTree]]:
    """The form of `tree`, and the trees of its parts."""
    branches = _branches(tree)
    if branches and branches[-1].data in ("exprlist", "mapinits"):
        branches[-1:] = _branches(branches[-1])
    names = [str(child) for child in tree.children if isinstance(child, lark.Token) and child.type == "IDENT"]
    match tree.data:
        case "ident" | "dot_ident":
            return Form(
                span.start, span.end, "name", ("." if tree.data == "dot_ident" else "") + names[0]
            ), []
        case "ident_arg" | "dot_ident_arg":
            return Form(span.start, span.end, "function", names[0]), branches
        case "member_dot":
            return Form(span.start, span.end, "select", names[0]), branches
        case "member_dot_arg":
            return Form(span.start, span.end, "method", names[0]), branches
        case "conditionalor" | "conditionaland":
            operator, branches = _CHAINS[tree.data], _chain(tree)
        case "relation" | "addition" | "multiplication":
            operator, branches = _leaf(branches[0], -1).text, [*_branches(branches[0]), branches[1]]
        case "unary":
            operator, branches = "!" if _leaf(tree, 0).text == "!" else "neg", branches[1:]
        case _:
            operator = {"expr": "?:", "member_index": "[]", "list_lit": "list", "map_lit": "map"}[tree.data]
    return Form(span.start, span.end, "operator", operator), branches


def _branches(tree: ParseTree) -> list[ParseTree]:
    return [child for child in tree.children if isinstance(child, lark.Tree)]


def _unwrapped(tree: ParseTree) -> ParseTree:
    """Skip parentheses, and the grammar's levels of precedence."""
    while tree.data == "paren_expr" or (len(tree.children) == 1 and isinstance(tree.children[0], lark.Tree)):
        tree = _branches(tree)[0]
    return tree


def _chain(tree: ParseTree) -> list[ParseTree]:
    """The operands of `a && b && c`, however it is bracketed."""
    found, waiting = [], [tree]
    while waiting:
        link = _unwrapped(waiting.pop())
        if link.data == tree.data:
            waiting.extend(reversed(_branches(link)))
        else:
            found.append(link)
    return found


def _leaf(tree: ParseTree | lark.Token, side: int) -> Token:
    while isinstance(tree, lark.Tree):
        tree = tree.children[side]
    return Token(tree.type, str(tree), tree.start_pos or 0, tree.end_pos or 0)


def _span(tree: ParseTree) -> Token:
    return _leaf(tree, 0)._replace(end=_leaf(tree, -1).end)


def _literal(token: Token) -> Literal:
    match token.sort:
        case "NULL_LIT":
            return Literal(token.start, token.end, NULL, None)
        case "BOOL_LIT":
            return Literal(token.start, token.end, BOOL, token.text == "true")
        case "STRING_LIT":
            text = string_value(token)
            return Literal(token.start, token.end, STRING if isinstance(text, str) else BYTES, text)
        case "FLOAT_LIT":
            if math.isinf(float(token.text)):
                raise Fault.NUMBER_RANGE.at(token, type=DOUBLE)
            return Literal(token.start, token.end, DOUBLE, float(token.text))
    number = int(token.text.rstrip("uU"), 16 if "x" in token.text.lower() else 10)
    number_type, lowest = (UINT, 0) if token.sort == "UINT_LIT" else (INT, -(2**63))
    if not lowest <= number < lowest + 2**64:
        raise Fault.NUMBER_RANGE.at(token, type=number_type)
    return Literal(token.start, token.end, number_type, number)
