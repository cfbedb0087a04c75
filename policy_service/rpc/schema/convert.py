"""The one conversion between models and messages."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from connectrpc.method import IdempotencyLevel, MethodInfo, StreamType
from protobuf import DescField, DescMessage, Message

from policy_service.rpc.schema.procedures import Procedure
from policy_service.rpc.schema.shapes import (
    Box,
    Composite,
    Map,
    MapEntry,
    Record,
    Repeated,
    Scalar,
    Shape,
    fields_of,
)
from policy_service.rpc.stubs.harness_policy.v1 import api_pb


def method_of(procedure: Procedure) -> MethodInfo[Any, Any]:
    for service in api_pb.desc().services:
        for method in service.methods:
            if (service.type_name, method.name) == (procedure.service, procedure.operation.name):
                return MethodInfo(
                    name=method.name,
                    service_name=service.type_name,
                    input=method.input.type,
                    output=method.output.type,
                    idempotency_level=IdempotencyLevel.UNKNOWN,
                    stream_type=StreamType.SERVER_STREAM if procedure.streams else StreamType.UNARY,
                )
    raise LookupError(f"the stubs lack {procedure.path}; run `make proto`")


def to_message(value: Any, shape: Shape, kind: Any) -> Any:
    """`kind` is the class of the message that stands for `shape` or for its items, if one does."""
    match shape:
        case Scalar():
            return shape.encode(value)
        case Repeated(item):
            return [to_message(each, item, kind) for each in value]
        case Map(item):
            return [to_message(pair, item, kind) for pair in value.items()]
    message, parts = kind(), _parts(value, shape)
    for name, inner, field, inner_kind in _layout(shape, kind):
        if (part := parts.get(name)) is not None:
            message[field] = to_message(part, inner, inner_kind)
    return message


def from_message(sent: Any, shape: Shape) -> Any:
    """Models are validated, so this may raise `ValueError`."""
    match shape:
        case Scalar():
            return shape.decode(sent)
        case Repeated(item):
            return [from_message(each, item) for each in sent]
        case Map(item):
            return dict(from_message(each, item) for each in sent)
    kind: Any = type(sent)
    parts = {
        name: from_message(sent[field], inner)
        for name, inner, field, _ in _layout(shape, kind)
        if isinstance(inner, Repeated | Map) or field in sent
    }
    if isinstance(shape, Record):
        return shape.model.model_validate(shape.blanks | parts, by_name=True)
    if isinstance(shape, MapEntry):
        return parts.get("key", ""), parts.get("value")
    return next(iter(parts.values()), None)


def _parts(value: Any, shape: Composite) -> Mapping[str, Any]:
    match shape:
        case Record():
            # None in a field is its absence, unless that would mean the default.
            nones = {name: _NONE for name in _explicit(shape) if getattr(value, name) is None}
            return {**vars(value), **nones}
        case Box():
            return {"items": value}
        case MapEntry():
            return {"key": value[0], "value": value[1]}
    if value is None or value is _NONE:
        return {}
    members = fields_of(shape).items()
    exact = (name for name, member in members if type(value) is _python_type(member))
    near = (name for name, member in members if isinstance(value, _python_type(member)))
    return {next(exact, None) or next(near, None) or list(fields_of(shape))[-1]: value}


_NONE = object()


@cache
def _explicit(shape: Record) -> list[str]:
    fields = shape.model.model_fields
    return [
        name
        for name in shape.fields
        if not fields[name].is_required() and fields[name].get_default(call_default_factory=True) is not None
    ]


def _python_type(member: Shape) -> type[Any] | tuple[type[Any], ...]:
    match member:
        case Scalar():
            return member.python
        case Record():
            return member.model
        case Box(Map()):
            return dict
    return (list, tuple)


@cache
def _layout(
    shape: Composite, kind: type[Message[Any]]
) -> list[tuple[str, Shape, DescField, type[Message[Any]] | None]]:
    described = {field.name: field for field in kind.desc().fields}
    if missing := fields_of(shape).keys() - described.keys():
        raise LookupError(f"the message {kind.__name__} has no field {min(missing)}; run `make proto`")
    return [
        (name, inner, described[name], _kind(described[name])) for name, inner in fields_of(shape).items()
    ]


def _kind(field: DescField) -> type[Message[Any]] | None:
    held = (getattr(field.value, name, None) for name in ("message", "element"))
    return next((each.type for each in held if isinstance(each, DescMessage)), None)
