"""Lowering a typed tree to one DuckDB expression over a journal row `e`.

NULL stands for a CEL error: no field is null, and no list holds a null. The SQL never raises, and its
length is linear in the tree's size.
"""

import re
from dataclasses import replace

from policy_engine.cel.errors import Fault
from policy_engine.cel.invokes import patterns_of
from policy_engine.cel.overloads import OVERLOADS, Overload, unless
from policy_engine.cel.tree import (
    BOOL,
    DOUBLE,
    NOTHING,
    Aggregate,
    Call,
    Comprehension,
    Field,
    Literal,
    Node,
    Type,
    Variable,
    children,
    common_type,
    list_of,
    walk,
)

_Values = dict[str, object]

_SQL_TYPES = {
    "bool": "BOOLEAN", "int": "BIGINT", "uint": "UBIGINT", "double": "DOUBLE", "string": "VARCHAR",
    "bytes": "BLOB", "timestamp": "BIGINT", "duration": "BIGINT", "null": "BOOLEAN", "list": "{}[]",
    "map": "MAP({}, {})",
    "nothing": "VARCHAR",  # which DuckDB casts to any type
}  # fmt: skip
_ATOM = re.compile(r'[\w$.":]+')
_COMPLETE = "list_count({0}) = len({0})"
_MAX_BINDING_WORK = 20_000


def lower(node: Node, values: _Values) -> str:
    """SQL for `node`, in which aggregate calls are `e.a0` to `e.a7`. Adds its literals to `values`."""
    match node:
        case Literal():
            name = f"p{len(values)}"
            values[name] = False if node.value is None else node.value
            return f"${name}::{_sql_type(node.type)}"
        case Field():
            return f'e."{node.name}"'
        case Variable():
            return f"_v{node.level}"
        case Aggregate():
            return f"e.a{node.index}"
        case Comprehension():
            return _comprehension(node, values)
        case Call() if overload := _overload(node):
            sql = _fill(overload.sql, *(lower(argument, values) for argument in node.arguments))
            return f"TRY({sql})" if overload.raises and _failure(node) else sql
        case Call():
            return _structure(node, values) or _collection(node, values)
    return "e.time_us"


def check_plannable(root: Node) -> None:
    """DuckDB binds the inside of a TRY or a lambda twice, so its time doubles with each that is nested."""
    for part in (
        root,
        *(child for node in walk(root) if isinstance(node, Aggregate) for child in children(node)),
    ):
        weights, work = [1], 0
        for mark in re.findall(r"TRY\(|lambda|[()$]", lower(part, {})):
            if mark == ")":
                weights.pop()
            elif mark == "lambda":
                weights[-1] *= 2
            elif mark != "$":
                weights.append(weights[-1] * (2 if mark == "TRY(" else 1))
            work += weights[-1]
        if work > _MAX_BINDING_WORK:
            raise Fault.TOO_INTRICATE.at(part)


def failure_causes(node: Node) -> list[tuple[Node, str]]:
    """The nodes outside comprehension bodies that can give an error, innermost first, with the cause."""
    if isinstance(node, Comprehension):
        inner = [cause for body in children(node)[1:] for _, cause in failure_causes(body)]
        return failure_causes(node.over) + [(node, " or ".join(dict.fromkeys(inner)))] * bool(inner)
    found = [cause for child in children(node) for cause in failure_causes(child)]
    return [*found, (node, cause)] if (cause := _failure(node)) else found


def _failure(node: Node) -> str:
    """How `node` can fail on operands that did not."""
    match node:
        case Call(function="matches", arguments=(_, Literal())):
            return ""
        case Call(function="/" | "%", arguments=(_, Literal(value=divisor))) if divisor not in (0, -1):
            return ""
        case Call(function="[]", arguments=(collection, _)):
            return "index out of range" if collection.type.name == "list" else "no such key"
        case Call(function="map") if not all(isinstance(key, Literal) for key in node.arguments[::2]):
            return "repeated map key"
        case Call() if overload := _overload(node):
            return overload.failure
    return ""


def _can_fail(*nodes: Node | None) -> bool:
    return any(_failure(part) for node in nodes if node for part in walk(node))


def _overload(node: Call) -> Overload | None:
    return OVERLOADS.get(node.function, {}).get(tuple(argument.type for argument in node.arguments))


def _sql_type(cel_type: Type) -> str:
    return _SQL_TYPES[cel_type.name].format(*map(_sql_type, cel_type.parameters))


def _lower_as(node: Node, wanted: Type, values: _Values) -> str:
    """The types differ only where `node` holds an empty list or map."""
    sql = lower(node, values)
    return sql if node.type == wanted else f"CAST({sql} AS {_sql_type(wanted)})"


def _fill(template: str, *operands: str) -> str:
    """Put the operands in. Where that would repeat more than a name, they are computed once in a lambda."""
    if all(template.count(f"{{{n}}}") < 2 or _ATOM.fullmatch(sql) for n, sql in enumerate(operands)):
        return template.format(*operands)
    packed = ", ".join(f"o{n} := {sql}" for n, sql in enumerate(operands))
    body = template.format(*(f"struct_extract(_o, 'o{n}')" for n in range(len(operands))))
    return f"list_transform([struct_pack({packed})], lambda _o: {body})[1]"


def _structure(node: Call, values: _Values) -> str | None:
    match node.function:
        case "&&" | "||":
            word = " AND " if node.function == "&&" else " OR "
            return f"({word.join(lower(operand, values) for operand in node.arguments)})"
        case "?:":
            test, *branches = node.arguments
            otherwise = "WHEN NOT {0} THEN" if _can_fail(test) else "ELSE"
            operands = [lower(test, values), *(_lower_as(branch, node.type, values) for branch in branches)]
            return _fill(f"(CASE WHEN {{0}} THEN {{1}} {otherwise} {{2}} END)", *operands)
        case "invokes":
            return _invokes(node, values)
        case "list":
            return _list(node.arguments, node.type.parameters[0], values)
        case "map":
            keys, entries = (_list(node.arguments[n::2], node.type.parameters[n], values) for n in (0, 1))
            # Sorted, because DuckDB compares maps entry by entry.
            built = "TRY(map_from_entries(list_sort(list_zip({0}, {1}))))"
            return _fill(_strict(built, node), keys, entries)
    return None


def _invokes(node: Call, values: _Values) -> str:
    commands, wanted = node.arguments
    assert isinstance(wanted, Literal)
    patterns = (lower(replace(wanted, value=pattern), values) for pattern in patterns_of(str(wanted.value)))
    test = " AND ".join(f"regexp_matches(_c, {pattern}, 'c')" for pattern in patterns)
    return f"list_contains(list_transform({lower(commands, values)}, lambda _c: {test}), true)"


def _collection(node: Call, values: _Values) -> str:
    if node.function == "size":
        length = "len({})" if node.arguments[0].type.name == "list" else "cardinality({})::BIGINT"
        return length.format(lower(node.arguments[0], values))
    left, right = node.arguments
    if node.function == "in":
        return _membership(node, values)
    if node.function == "[]":
        lookup = "map_extract_value({0}, {1})"
        if left.type.name == "list":
            lookup = "(CASE WHEN {1} >= 0 THEN list_extract({0}, least({1}, 2147483647) + 1) END)"
        return _fill(lookup, lower(left, values), lower(right, values))
    shared = common_type(left.type, right.type) or NOTHING
    operands = _lower_as(left, shared, values), _lower_as(right, shared, values)
    if node.function == "+":
        return _fill(_strict("list_concat({0}, {1})", node), *operands)
    if nan := _has_nan("{0}", shared):
        return _fill(
            ("{}" if node.function == "==" else "(NOT {})").format(unless("{0} = {1}", nan)), *operands
        )
    return _fill("({0} = {1})" if node.function == "==" else "({0} <> {1})", *operands)


def _membership(node: Call, values: _Values) -> str:
    entry, collection = node.arguments
    shared = common_type(entry.type, collection.type.parameters[0]) or NOTHING
    needle, nan = _lower_as(entry, shared, values), _has_nan("{0}", shared)
    match collection:
        case Call(function="list", arguments=(_, *_) as options) if (
            isinstance(entry, Field | Variable)
            and not nan
            and all(isinstance(option, Literal) for option in options)
        ):
            return f"({needle} IN ({', '.join(lower(option, values) for option in options)}))"
    held = _lower_as(
        collection, replace(collection.type, parameters=(shared, *collection.type.parameters[1:])), values
    )
    test = (
        "list_contains({1}, {0})" if collection.type.name == "list" else "list_contains(map_keys({1}), {0})"
    )
    return _fill(_strict(unless(test, nan) if nan else test, node), needle, held)


def _strict(template: str, node: Call) -> str:
    """For functions of two operands that DuckDB lets overlook a NULL."""
    if not _can_fail(*node.arguments):
        return template
    return f"(CASE WHEN {{0}} IS NOT NULL AND {{1}} IS NOT NULL THEN {template} END)"


def _has_nan(sql: str, cel_type: Type) -> str | None:
    """A test for a NaN anywhere in the value, if it can hold one."""
    if not cel_type.parameters:
        return f"isnan({sql})" if cel_type == DOUBLE else None
    inner = _has_nan("_n", cel_type.parameters[-1])
    entries = sql if cel_type.name == "list" else f"map_values({sql})"
    return inner and f"(len(list_filter({entries}, lambda _n: {inner})) > 0)"


def _list(entries: tuple[Node, ...], entry_type: Type, values: _Values) -> str:
    if not entries:
        return f"CAST([] AS {_sql_type(entry_type)}[])"
    sql = f"list_value({', '.join(_lower_as(entry, entry_type, values) for entry in entries)})"
    return _complete(sql) if _can_fail(*entries) else sql


def _complete(sql: str) -> str:
    """A list with an error in it is an error."""
    return _fill(f"(CASE WHEN {_COMPLETE} THEN {{0}} END)", sql)


def _comprehension(node: Comprehension, values: _Values) -> str:
    over = lower(node.over, values)
    if node.over.type.name == "map":
        over = f"map_keys({over})"

    def each(function: str, entries: str, body: Node) -> str:
        return f"{function}({entries}, lambda _v{node.level}: {lower(body, values)})"

    if node.predicate and node.type == BOOL:
        return _fill(
            _quantifier(node.macro, _can_fail(node.predicate)), each("list_transform", over, node.predicate)
        )
    if node.predicate and _can_fail(node.predicate):
        kept = node.transform or Variable(0, 0, node.type.parameters[0], node.level)
        one, none = (Call(0, 0, list_of(kept.type), "list", entries) for entries in ((kept,), ()))
        choice = Call(0, 0, one.type, "?:", (node.predicate, one, none))
        return f"flatten({_complete(each('list_transform', over, choice))})"
    if node.predicate:
        over = each("list_filter", over, node.predicate)
    if node.transform:
        over = each("list_transform", over, node.transform)
    return _complete(over) if _can_fail(node.transform) else over


def _quantifier(macro: str, can_fail: bool) -> str:
    """The macro's value, from the list of its predicate's values. One that decides it outweighs errors."""
    if macro == "exists_one":
        one = "(len(list_filter({0}, lambda _t: _t)) = 1)"
        return f"(CASE WHEN {_COMPLETE} THEN {one} END)" if can_fail else one
    decisive, negation = ("true", "") if macro == "exists" else ("false", "NOT ")
    decided = f"list_contains({{0}}, {decisive})"
    if can_fail:
        return f"(CASE WHEN {decided} THEN {decisive} WHEN {_COMPLETE} THEN NOT {decisive} END)"
    return f"({negation}{decided})"
