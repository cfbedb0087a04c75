"""The form that each Python type takes in a message. The `.proto` file and the conversion both follow it."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from functools import cache, cached_property
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from protobuf.wkt import Timestamp
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNSENDABLE = re.compile("[\ud800-\udfff\ufdd0]")
_ESCAPED = re.compile("\ufdd0(d[89a-f][0-9a-f]{2}|fdd0)")


def escape(text: str) -> str:
    """Arguments and file names may hold bytes that are no UTF-8, which a message's strings cannot."""
    return text if text.isascii() else _UNSENDABLE.sub(lambda found: f"\ufdd0{ord(found[0]):x}", text)


def unescape(text: str) -> str:
    return text if text.isascii() else _ESCAPED.sub(lambda found: chr(int(found[1], 16)), text)


@dataclass(frozen=True)
class Scalar:
    """A value that takes one protobuf field of a built-in type."""

    name: str
    proto: str
    python: type
    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]
    note: str = ""


@dataclass(frozen=True)
class Repeated:
    """A list, as a repeated field."""

    item: "Single"


@dataclass(frozen=True)
class MapEntry:
    """A message with one key of a dict, and its value."""

    value: "Single"


@dataclass(frozen=True)
class Map:
    """Repeated entries, because a `map` field loses their order."""

    item: MapEntry


@dataclass(frozen=True)
class Box:
    """A message around a list or map, which cannot be absent or nested by itself."""

    items: Repeated | Map


@dataclass(frozen=True)
class Choice:
    """A message with one field for each member of a union. With none set, it stands for None."""

    members: tuple["Single", ...]


@dataclass(frozen=True)
class Record:
    """A model, as a message."""

    model: type[BaseModel]

    @cached_property
    def fields(self) -> dict[str, "Shape"]:
        """An absent field has the model's default, so whatever else looks absent needs a wrapper."""
        self.model.model_rebuild()
        shapes: dict[str, Shape] = {}
        for name, field in self.model.model_fields.items():
            default = None if field.is_required() else field.get_default(call_default_factory=True)
            members = _members(field.annotation)
            if NoneType in members:
                shapes[name] = _single(members if default is not None else _without_none(members))
            else:
                shapes[name] = _single(members) if default else _shape(members)
        return shapes

    @cached_property
    def blanks(self) -> dict[str, None]:
        """The fields that are None when absent, although they have no default."""
        fields = self.model.model_fields.items()
        return {
            name: None
            for name, each in fields
            if each.is_required() and NoneType in _members(each.annotation)
        }


Composite = Box | Choice | MapEntry | Record
Single = Scalar | Composite
Shape = Single | Repeated | Map


def _to_timestamp(moment: datetime) -> Timestamp:
    seconds, rest = divmod(moment - _EPOCH, timedelta(seconds=1))
    return Timestamp(seconds=seconds, nanos=rest.microseconds * 1000)


def _from_timestamp(stamp: Timestamp) -> datetime:
    return _EPOCH + timedelta(seconds=stamp.seconds, microseconds=stamp.nanos // 1000)


_SCALARS = {
    each.python: each
    for each in (
        Scalar("Text", "string", str, escape, unescape),
        Scalar("Flag", "bool", bool, bool, bool),
        Scalar("Integer", "int64", int, int, int),
        Scalar("Real", "double", float, float, float),
        Scalar("Path", "string", Path, lambda path: escape(str(path)), unescape),
        Scalar("Time", "google.protobuf.Timestamp", datetime, _to_timestamp, _from_timestamp),
    )
}
# `google.protobuf.Struct` would turn every integer into a float.
_to_json = json.JSONEncoder(separators=(",", ":"), default=to_jsonable_python).encode
_JSON = Scalar("Json", "string", object, _to_json, json.loads, "JSON text.")


@cache
def record_of(model: type[BaseModel]) -> Record:
    return Record(model)


def name_of(shape: Shape, record_name: Callable[[Record], str] = lambda record: record.model.__name__) -> str:
    match shape:
        case Scalar():
            return shape.name
        case Record():
            return record_name(shape)
        case Repeated(item):
            return "ListOf" + name_of(item, record_name)
        case Map(item):
            return "MapOf" + name_of(item.value, record_name)
        case MapEntry(value):
            return "EntryOf" + name_of(value, record_name)
        case Box(items):
            return name_of(items, record_name)
        case Choice(members):
            names = [name_of(member, record_name) for member in members]
            return "Or".join(names if len(names) > 1 else [*names, "None"])


@cache
def fields_of(shape: Composite) -> dict[str, Shape]:
    match shape:
        case Record():
            return shape.fields
        case Box(items):
            return {"items": items}
        case MapEntry(value):
            return {"key": _SCALARS[str], "value": value}
        case Choice(members):
            return {re.sub("(?<!^)(?=[A-Z])", "_", name_of(member)).lower(): member for member in members}


def _members(annotation: Any) -> list[Any]:
    """The types that a value may have, with literals widened."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _members(arguments[0])
    if origin is Literal:
        return list(dict.fromkeys(map(type, arguments)))
    if origin in (Union, UnionType):
        return list(dict.fromkeys(member for argument in arguments for member in _members(argument)))
    return [str if isinstance(annotation, type) and issubclass(annotation, StrEnum) else annotation]


def _without_none(members: list[Any]) -> list[Any]:
    return [member for member in members if member is not NoneType]


def _single(members: list[Any]) -> Single:
    shape = _shape(members)
    return Box(shape) if isinstance(shape, Repeated | Map) else shape


def _shape(members: list[Any]) -> Shape:
    if len(members) > 1:
        shapes = {_single([member]) for member in _without_none(members)}
        return Choice(tuple(sorted(shapes, key=lambda shape: (shape is _JSON, name_of(shape)))))
    (only,) = members
    origin, arguments = get_origin(only), get_args(only)
    if origin in (list, Sequence) or (origin is tuple and arguments[1:] == (...,)):
        return Repeated(_single(_members(arguments[0])))
    if origin in (dict, Mapping) and _members(arguments[0]) == [str] and arguments[1] is not Any:
        return Map(MapEntry(_single(_members(arguments[1]))))
    if isinstance(only, type) and issubclass(only, BaseModel):
        return record_of(only)
    return _SCALARS.get(only, _JSON)
