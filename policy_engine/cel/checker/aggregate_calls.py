"""Checking the calls of aggregates: their selectors, fields and windows."""

from collections.abc import Callable, Sequence

from aggregates.schema import ENTRY_KEYS, FIELDS, SHOWN_AS, SUMMABLE_FIELDS, TYPES, Kind, fields_of_kind
from harness_policy.errors import did_you_mean
from harness_policy.text import counted
from harness_policy.times import DAY, MINUTE, format_duration
from policy_engine.cel import errors
from policy_engine.cel.errors import Fault
from policy_engine.cel.parser.syntax import Form, Syntax
from policy_engine.cel.tree import BOOL, DURATION, INT, STRING, Aggregate, Literal, Node, Selector

MAX_AGGREGATES = 8
SIGNATURES = {
    "count": "count(selector, window)",
    "exists": "exists(selector, window)",
    "count_since": "count_since(selector, reset, window)",
    "distinct": 'distinct("field", selector, window)',
    "sum": 'sum("field", selector, window)',
}

_Check = Callable[[Syntax], Node]
_COUNTABLE: list[Kind] = [kind for kind in TYPES if kind != "tick"]


def check_aggregate(form: Form, index: int, kind: Kind, check: _Check) -> Aggregate:
    """`kind` is the rule's, and `check` types an expression inside the call."""
    signature = SIGNATURES[form.name]
    if len(form.parts) != signature.count(",") + 1:
        raise Fault.AGGREGATE_SHAPE.at(form, expected=signature, found=counted(len(form.parts), "argument"))
    if index >= MAX_AGGREGATES:
        raise Fault.TOO_MANY_AGGREGATES.at(form, limit=MAX_AGGREGATES)
    takes_field = form.name in ("distinct", "sum")
    kind = "run_event" if kind in SHOWN_AS else kind
    selected, selector = _selector(form.parts[takes_field], kind, check)
    reset = _selector(form.parts[1], kind, check)[1] if form.name == "count_since" else ()
    field = _field(form.name, form.parts[0], selected) if takes_field else None
    result = BOOL if form.name == "exists" else INT
    window = _window(check(form.parts[-1]))
    return Aggregate(form.start, form.end, result, index, form.name, field, selector, reset, window)


def _names(kind: Kind, types: Sequence[str]) -> list[str]:
    """The fields of these types, and the keys that stand for a list's entries."""
    fields = fields_of_kind(kind)
    entries = [key for key, field in ENTRY_KEYS.items() if field in fields]
    return list(dict.fromkeys([*(name for name in fields if FIELDS[name].type in types), *entries]))


def _selector(syntax: Syntax, default: Kind, check: _Check) -> tuple[Kind, Selector]:
    if not isinstance(syntax, Form) or (syntax.sort, syntax.name) != ("operator", "map"):
        raise Fault.SELECTOR_SHAPE.at(syntax)
    keys: dict[str, Literal] = {}
    for key in syntax.parts[::2]:
        if not isinstance(key, Literal) or not isinstance(key.value, str):
            raise Fault.SELECTOR_KEY_SHAPE.at(key)
        if keys.setdefault(key.value, key) is not key:
            raise Fault.REPEATED_KEY.at(key, found=f'"{key.value}"')
    values = dict(zip(keys, map(check, syntax.parts[1::2]), strict=True))
    kind = _kind(values.setdefault("kind", Literal(syntax.start, syntax.end, STRING, default)))
    known = _names(kind, ("string", "bool"))
    for name, key in keys.items():
        if (kind, name) == ("call", "type"):
            raise Fault.CALL_TYPE.at(key)
        if name not in known:
            raise Fault.SELECTOR_KEY.at(key, kind=kind, found=name, hint=near_field(name, kind, known))
        expected, found = (
            BOOL if name in FIELDS and FIELDS[name].type == "bool" else STRING,
            values[name].type,
        )
        if found != expected:
            hint = errors.ONE_VALUE if found.name == "list" else ""
            raise Fault.SELECTOR_VALUE.at(values[name], expected=expected, key=name, found=found, hint=hint)
    return kind, tuple(sorted(values.items()))


def near_field(name: str, kind: Kind, known: Sequence[str]) -> str:
    """A hint for a field name that is not among `known`."""
    if kind == "call" and name in ("result", "is_error"):
        return errors.NO_RESULT_YET
    owners = [other for other in TYPES if name in fields_of_kind(other)]
    if owners and kind not in owners:
        return errors.OTHER_KIND.format(" or a ".join(owners))
    return did_you_mean(name, known) or errors.ONE_OF.format(", ".join(known))


def _kind(value: Node) -> Kind:
    if not isinstance(value, Literal):
        raise Fault.NOT_LITERAL.at(value, what="kind")
    if value.value == "tick":
        raise Fault.TICK_SELECTOR.at(value)
    for kind in _COUNTABLE:
        if value.value == kind:
            return kind
    text = str(value.value)
    raise Fault.SELECTOR_KIND.at(value, found=f'"{text}"', hint=did_you_mean(text, _COUNTABLE))


def _field(function: str, syntax: Syntax, kind: Kind) -> str:
    if function == "sum":
        known = [name for name in SUMMABLE_FIELDS if name in fields_of_kind(kind)]
        expected = f"a field of a {kind} that can be summed"
    else:
        known, expected = _names(kind, ("string", "int", "bool")), f"a field of a {kind}"
    if not isinstance(syntax, Literal) or not isinstance(syntax.value, str):
        raise Fault.AGGREGATE_FIELD.at(syntax, expected=expected, found="another expression")
    if syntax.value not in known:
        hint = near_field(syntax.value, kind, known) if known else ""
        raise Fault.AGGREGATE_FIELD.at(syntax, expected=expected, found=f'"{syntax.value}"', hint=hint)
    return syntax.value


def _window(node: Node) -> int:
    if isinstance(node, Literal) and node.type == STRING:
        raise Fault.BARE_WINDOW.at(node, found=node.value)
    if not isinstance(node, Literal) or node.type != DURATION or not isinstance(node.value, int):
        raise Fault.COMPUTED_WINDOW.at(node, found="a computed one" if node.type == DURATION else node.type)
    if not MINUTE <= node.value <= 7 * DAY:
        raise Fault.WINDOW_RANGE.at(node, found="-" * (node.value < 0) + format_duration(abs(node.value)))
    return node.value
