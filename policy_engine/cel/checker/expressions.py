"""The type checker: resolves names, fields and macros, and hands calls to their own checks."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import count

from aggregates.schema import FIELDS, SHOWN_AS, Kind, fields_of_kind
from harness_policy.errors import did_you_mean
from policy_engine.cel import errors
from policy_engine.cel.checker.aggregate_calls import SIGNATURES, check_aggregate, near_field
from policy_engine.cel.checker.calls import INVOKES, MACROS, check_call, check_name, condition, entry_type
from policy_engine.cel.errors import Fault
from policy_engine.cel.invokes import check_invoked
from policy_engine.cel.parser.syntax import Form, Syntax
from policy_engine.cel.tree import (
    BOOL,
    INT,
    STRING,
    TIMESTAMP,
    Call,
    Comprehension,
    Field,
    Literal,
    Node,
    Now,
    Type,
    Variable,
    list_of,
)

_FIELD_TYPES = {"string": STRING, "int": INT, "bool": BOOL, "list": list_of(STRING)}
_CLOCK_NAMES = ("at", "time", "timestamp", "now")
_RESERVED = (
    "as", "break", "const", "continue", "else", "for", "function", "if", "import", "let", "loop", "package",
    "namespace", "return", "var", "void", "while",
)  # fmt: skip


@dataclass(frozen=True)
class _Scope:
    kind: Kind
    variables: tuple[tuple[str, Type], ...] = ()
    inside: str = ""
    """What encloses the expression, where that rules out aggregates."""
    aggregate_numbers: Iterator[int] = field(default_factory=count)

    def is_event(self, syntax: Syntax) -> bool:
        if not isinstance(syntax, Form) or syntax.sort != "name":
            return False
        return syntax.name in ("event", ".event") and syntax.name not in dict(self.variables)


def check(syntax: Syntax, kind: Kind) -> Node:
    """The typed tree of a rule's condition."""
    return condition(_check(syntax, _Scope(kind)))


def _check(syntax: Syntax, scope: _Scope) -> Node:
    match syntax:
        case Literal():
            return syntax
        case Form(sort="name"):
            return _name(syntax, scope)
        case Form(sort="select"):
            return _as_shown(_select(syntax, scope), scope)
        case Form(sort="function", name="has"):
            return _has(syntax, scope)
        case Form(sort="function", name="invokes"):
            return _invokes(syntax, scope)
        case Form(sort="method") if syntax.name in MACROS:
            return _comprehension(syntax, scope)
        case Form(sort="function") if syntax.name in SIGNATURES:
            if scope.inside:
                raise Fault.AGGREGATE_PLACE.at(syntax, place=scope.inside)
            inner = replace(scope, inside="selector")
            return check_aggregate(
                syntax, next(scope.aggregate_numbers), scope.kind, lambda part: _check(part, inner)
            )
    check_name(syntax)
    return check_call(syntax, tuple(_check(part, scope) for part in syntax.parts))


def _name(form: Form, scope: _Scope) -> Node:
    for level, (name, variable_type) in reversed(list(enumerate(scope.variables))):
        if name == form.name:
            return Variable(form.start, form.end, variable_type, level)
    if form.name in ("now", ".now"):
        return Now(form.start, form.end, TIMESTAMP)
    if scope.is_event(form):
        raise Fault.BARE_EVENT.at(form)
    if form.name in fields_of_kind(scope.kind):
        hint = errors.WRITE.format(f"event.{form.name}")
    elif form.name in errors.SPELLINGS:
        hint = errors.WRITE.format(errors.SPELLINGS[form.name])
    elif any(form.name in known.values for known in FIELDS.values()):
        hint = ""
    else:
        hint = did_you_mean(form.name, ["event", "now", "true", "false", *dict(scope.variables)])
    raise Fault.UNKNOWN_NAME.at(form, found=form.name, hint=hint or errors.QUOTE.format(form.name))


def _select(form: Form, scope: _Scope) -> Field | Call:
    name = Literal(form.end - len(form.name), form.end, STRING, form.name)
    if scope.is_event(form.parts[0]):
        known = fields_of_kind(scope.kind)
        if form.name in _CLOCK_NAMES:
            raise Fault.NO_CLOCK.at(form, found=form.name)
        if form.name not in known:
            hint = near_field(form.name, scope.kind, known)
            raise Fault.UNKNOWN_FIELD.at(name, kind=scope.kind, found=form.name, hint=hint)
        return Field(form.start, form.end, _FIELD_TYPES[FIELDS[form.name].type], form.name)
    owner = _check(form.parts[0], scope)
    if owner.type.name != "map" or entry_type(owner) != STRING:
        hint = errors.WRITE.format(".size()") if form.name in ("size", "length") else ""
        raise Fault.NO_FIELDS.at(form, name=form.name, found=owner.type, hint=hint)
    return Call(form.start, form.end, owner.type.parameters[1], "[]", (owner, name))


def _as_shown(node: Node, scope: _Scope) -> Node:
    if isinstance(node, Field) and (shown := SHOWN_AS.get(scope.kind, {}).get(node.name)):
        return Literal(node.start, node.end, STRING, shown, shown_as=node.name)
    return node


def _has(form: Form, scope: _Scope) -> Node:
    """An event is like a proto3 message: it has a field when that is not empty."""
    match form.parts:
        case (Form(sort="select") as selection,):
            chosen = _select(selection, scope)
        case _:
            raise Fault.HAS_SHAPE.at(form)
    if isinstance(chosen, Call):
        return Call(form.start, form.end, BOOL, "in", chosen.arguments[::-1])
    empty: Node = Call(form.start, form.end, chosen.type, "list", ())
    if not chosen.type.parameters:
        empty = Literal(
            form.start,
            form.end,
            chosen.type,
            "" if chosen.type == STRING else 0 if chosen.type == INT else False,
        )
    return Call(form.start, form.end, BOOL, "!=", (chosen, empty))


def _invokes(form: Form, scope: _Scope) -> Node:
    """The field is made an argument, so that whatever asks which fields a rule reads finds it."""
    if "commands" not in fields_of_kind(scope.kind):
        raise Fault.NO_COMMANDS.at(form, kind=scope.kind)
    arguments = [_check(part, scope) for part in form.parts]
    if [argument.type for argument in arguments] != [STRING]:
        found = f"invokes({', '.join(str(argument.type) for argument in arguments)})"
        raise Fault.NO_OVERLOAD.at(form, expected=INVOKES, found=found)
    check_invoked(arguments[0])
    commands = Field(form.start, form.start, list_of(STRING), "commands")
    return Call(form.start, form.end, BOOL, "invokes", (commands, arguments[0]))


def _comprehension(form: Form, scope: _Scope) -> Node:
    match form.parts:
        case (receiver, Form(sort="name", name=name), *bodies) if (
            1 <= len(bodies) <= 1 + (form.name == "map") and name.isidentifier() and name not in _RESERVED
        ):
            over = _check(receiver, scope)
        case _:
            raise Fault.MACRO_SHAPE.at(form, macro=form.name)
    if not over.type.parameters:
        raise Fault.MACRO_RANGE.at(over, macro=form.name, found=over.type)
    if over.type.name == "map" and form.name in ("map", "filter"):
        raise Fault.MAP_ORDER.at(over, macro=form.name)
    inner = replace(scope, variables=(*scope.variables, (name, entry_type(over))), inside="comprehension")
    checked = [_check(body, inner) for body in bodies]
    transform = checked.pop() if form.name == "map" else None
    predicate = condition(checked[0]) if checked else None
    result = list_of(transform.type) if transform else over.type if form.name == "filter" else BOOL
    return Comprehension(
        form.start, form.end, result, form.name, len(scope.variables), over, predicate, transform
    )
