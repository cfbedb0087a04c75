"""The types of operators and functions, given their checked arguments."""

from collections.abc import Sequence

from harness_policy.errors import did_you_mean
from policy_engine.cel import errors
from policy_engine.cel.checker import literals
from policy_engine.cel.checker.aggregate_calls import SIGNATURES
from policy_engine.cel.errors import CelError, Fault
from policy_engine.cel.overloads import CLOCK_PARTS, EITHER_WAY, METHODS, OVERLOADS
from policy_engine.cel.parser.syntax import Form
from policy_engine.cel.tree import (
    BOOL,
    DOUBLE,
    DURATION,
    INT,
    NOTHING,
    NULL,
    STRING,
    TIMESTAMP,
    UINT,
    Call,
    Literal,
    Node,
    Type,
    common_type,
    list_of,
    map_of,
)

MACROS = ("all", "exists", "exists_one", "filter", "map")
INVOKES = 'invokes("program word -o")'

_FUNCTIONS = [*(name for name in OVERLOADS if name.isalpha() and name != "neg"), *MACROS, *SIGNATURES, "has"]
_FUNCTIONS += ["invokes"]
_KEY_TYPES = (STRING, INT, UINT, BOOL)
_GENERIC = {
    "==": ["two values of one type"],
    "!=": ["two values of one type"],
    "in": ["T in list(T)", "K in map(K, V)"],
    "[]": ["list[int]", "map(K, V)[K]"],
    "+": ["list(T) + list(T)"],
    "invokes": [INVOKES],
    "size": ["size(list)", "size(map)"],
}


def check_name(form: Form) -> None:
    """Refuse an unknown function before its arguments, whose faults would only confuse."""
    if form.sort == "operator" or form.name in _FUNCTIONS:
        return
    if form.name in ("dyn", "type"):
        raise Fault.DYNAMIC.at(form, found=form.name)
    spelling = errors.SPELLINGS.get(form.name)
    hint = errors.WRITE.format(spelling) if spelling else did_you_mean(form.name, _FUNCTIONS)
    raise Fault.UNKNOWN_FUNCTION.at(form, found=form.name, hint=hint)


def check_call(form: Form, arguments: tuple[Node, ...]) -> Node:
    types = tuple(argument.type for argument in arguments)
    if (
        form.sort != "operator"
        and form.name not in EITHER_WAY
        and (form.sort == "method") != (form.name in METHODS)
    ):
        raise _mismatch(form, types)
    if form.name in ("duration", "timestamp") and types == (STRING,):
        if form.name == "duration":
            return Literal(form.start, form.end, DURATION, literals.duration_micros(arguments[0]))
        return Literal(form.start, form.end, TIMESTAMP, literals.timestamp_micros(arguments[0]))
    if (form.name, types) == ("string", (DOUBLE,)):
        raise Fault.DOUBLE_TEXT.at(form)
    overload = _overloads(form.name).get(types)
    result = overload or _structure_type(form, arguments) or _collection_type(form.name, arguments)
    if result is None:
        raise _mismatch(form, types)
    if form.name in CLOCK_PARTS and len(arguments) == 2:
        arguments = (arguments[0], literals.time_zone(arguments[1]))
    if form.name == "matches" and isinstance(arguments[1], Literal):
        literals.check_pattern(arguments[1])
    return Call(form.start, form.end, result, form.name, arguments)


def condition(node: Node) -> Node:
    if node.type == BOOL:
        return node
    example = {"int": "… >= 2", "string": '… != ""', "list": "size(…) > 0"}.get(node.type.name)
    raise Fault.NOT_BOOL.at(node, found=node.type, hint=errors.COMPARE.format(example) if example else "")


def entry_type(collection: Node) -> Type:
    """The type of a list's entries or a map's keys."""
    if collection.type.parameters[0] == NOTHING:
        raise Fault.ALWAYS_EMPTY.at(collection)
    return collection.type.parameters[0]


def _overloads(name: str) -> dict[tuple[Type, ...], Type]:
    """The result for each list of argument types that a rule may write."""
    found = {types: overload.result for types, overload in OVERLOADS.get(name, {}).items()}
    if name in CLOCK_PARTS:
        del found[TIMESTAMP, DURATION]
    if name in ("duration", "timestamp"):
        found[STRING,] = Type(name)
    return found


def _structure_type(form: Form, arguments: tuple[Node, ...]) -> Type | None:
    match form.sort, form.name:
        case "operator", "&&" | "||" | "!":
            for argument in arguments:
                condition(argument)
            return BOOL
        case "operator", "?:":
            condition(arguments[0])
            return _shared_type(arguments[1:], "other branch")
        case "operator", "list":
            return list_of(_shared_type(arguments, "entries before it"))
        case "operator", "map":
            _check_keys(arguments[::2])
            keys = _shared_type(arguments[::2], "keys before it")
            return map_of(keys, _shared_type(arguments[1::2], "values before it"))
    return None


def _collection_type(name: str, arguments: tuple[Node, ...]) -> Type | None:
    match name, *(argument.type for argument in arguments):
        case "==" | "!=", Type() as left, Type() as right if common_type(left, right):
            return BOOL
        case "in", Type() as entry, Type("list" | "map" as sort, (held, *_)) if common_type(entry, held):
            return BOOL if sort == "list" or entry in _KEY_TYPES else None
        case "+", Type("list") as left, Type() as right:
            return common_type(left, right)
        case "size", Type("list" | "map"):
            return INT
        case "[]", Type("list"), Type("int"):
            return entry_type(arguments[0])
        case "[]", Type("map", (_, value)), key if key == entry_type(arguments[0]):
            return value
    return None


def _shared_type(nodes: Sequence[Node], others: str) -> Type:
    shared = NOTHING
    for node in nodes:
        widened = common_type(shared, node.type)
        if widened is None:
            raise Fault.MIXED_TYPES.at(node, expected=shared, others=others, found=node.type)
        shared = widened
    return shared


def _check_keys(keys: Sequence[Node]) -> None:
    seen = set()
    for key in keys:
        if key.type not in _KEY_TYPES:
            raise Fault.MAP_KEY.at(key, found=key.type)
        if isinstance(key, Literal):
            if key in seen:
                raise Fault.REPEATED_KEY.at(key, found=f'"{key.value!s}"')
            seen.add(key)


def _mismatch(form: Form, types: tuple[Type, ...]) -> CelError:
    known = list(_overloads(form.name))
    near = [option for option in known if option[:1] == types[:1]] if form.sort == "operator" else []
    options = [_written(form.name, form.name in METHODS, option) for option in near or known]
    options += [] if near else _GENERIC.get(form.name, [])
    if form.name in SIGNATURES or form.name in MACROS or form.name == "has":
        options = [
            SIGNATURES.get(form.name, "has(event.path)" if form.name == "has" else f"list.{form.name}(x, …)")
        ]
    found = _written(form.name, form.sort == "method", types)
    return Fault.NO_OVERLOAD.at(
        form, expected=" or ".join(options), found=found, hint=_hint(form.name, types)
    )


def _written(name: str, as_method: bool, types: tuple[Type, ...]) -> str:
    if name == "neg":
        return f"-{types[0]}"
    if name == "[]":
        return f"{types[0]}[{types[1]}]"
    if name == "in" or not name[0].isalpha():
        return f" {name} ".join(map(str, types))
    receiver = f"{types[0]}." if as_method else ""
    return f"{receiver}{name}({', '.join(map(str, types[as_method:]))})"


def _hint(name: str, types: tuple[Type, ...]) -> str:
    distinct = set(types)
    if NULL in distinct:
        return errors.NO_NULL
    if name in ("contains", "==", "!=") and {part.name for part in distinct} == {"list", "string"}:
        return errors.USE_IN
    if (name, *types) == ("in", STRING, STRING):
        return errors.WRITE.format("text.contains(part)")
    if len(distinct) == 2 and distinct <= {INT, UINT, DOUBLE}:
        return errors.CONVERT
    return errors.USE_DURATION if distinct & {TIMESTAMP, DURATION} and distinct & {INT, STRING} else ""
