"""The base of every request and result, and the wording of pydantic's findings about a user's file."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from harness_policy.errors import RefusedError, did_you_mean
from harness_policy.times import parse_duration
from harness_policy.toml import TomlError, key_offset, line_and_column, parse_toml


class Model(BaseModel):
    """The base of every checked record. It refuses unknown keys."""

    # A command uses few of the models that it imports, so none is built before its first use.
    model_config = ConfigDict(extra="forbid", defer_build=True)


_Model = TypeVar("_Model", bound=Model)
_EXPECTED = {
    "string_type": "text in quotes",
    "bool_type": "true or false",
    "int_type": "a whole number",
    "float_type": "a number",
    "tuple_type": "a list in [brackets]",
    "list_type": "a list in [brackets]",
    "dict_type": "a table",
    "model_type": "a table",
}


class KeyFault(ValueError):
    """For a check of several keys to raise. It names the one at fault, so that the message has its line."""

    def __init__(self, keys: list[str], message: str) -> None:
        super().__init__(message)
        self.keys = keys


def _duration(value: object) -> int:
    if not isinstance(value, str):
        raise ValueError('a duration needs a unit and quotes, such as "30m" or "7d"')
    return parse_duration(value)


Duration = Annotated[int, BeforeValidator(_duration)]
"""Written as `30m`, held as microseconds."""


def findings(error: ValidationError, model: type[BaseModel]) -> Iterator[tuple[list[str], str]]:
    """For each fault, the nested key that it concerns and a message that names it."""
    for fault in error.errors():
        keys = [part for part in fault["loc"] if isinstance(part, str)]
        context = fault.get("ctx", {})
        if isinstance(context.get("error"), KeyFault):
            keys += context["error"].keys
        name = ".".join(keys)
        match fault["type"]:
            case "extra_forbidden":
                known = _keys_under(model, keys[:-1])
                hint = did_you_mean(keys[-1], known) or f"; the keys here are {', '.join(known)}"
                hint = _right_place(model, keys[-1], isinstance(fault["input"], dict)) or hint
                message = f'unknown key "{name}"{hint}'
            case "missing":
                message = f'the key "{name}" is missing; add it'
            case "literal_error":
                choices = context["expected"].replace("'", '"')
                hint = did_you_mean(str(fault["input"]), choices.split('"')[1::2])
                message = f'"{name}" must be {choices}{hint}'
            case "string_too_long":
                message = f'"{name}" is longer than {context["max_length"]:,} characters; shorten it'
            case "value_error":
                message = f'"{name}": {context["error"]}' if name else str(context["error"])
            case kind if kind in _EXPECTED:
                message = f'"{name}" must be {_EXPECTED[kind]}'
            case _:
                message = f'"{name}": {fault["msg"]}'
        yield keys, message


def parse_checked(model: type[_Model], text: str, place: object) -> _Model:
    """A TOML text as `model`. Each fault is refused with `place`, which names the file, and its line."""
    try:
        return model.model_validate(parse_toml(text))
    except TomlError as error:
        faults = [(error.offset, str(error))]
    except ValidationError as error:
        faults = [(key_offset(text, keys), said) for keys, said in list(findings(error, model))[:10]]
    raise RefusedError("\n".join(f"{place}:{line_and_column(text, at)[0]}: {said}" for at, said in faults))


def reason_of(fault: Mapping[str, Any]) -> str:
    """What pydantic says of one fault, without its label for a validator's own message."""
    return str(fault["msg"]).removeprefix("Value error, ")


def _right_place(model: type[BaseModel], key: str, is_table: bool) -> str:
    """A hint to append, or "" if no table has such a key."""
    if not (tables := [table for table, each in _all_keys(model) if each == key and table]):
        return ""
    if is_table:
        return "; write " + " or ".join(f"[{table}.{key}]" for table in tables)
    return "; it belongs under " + " or ".join(f"[{table}]" for table in tables)


def _keys_under(model: type[BaseModel], keys: list[str]) -> list[str]:
    for key in keys:
        if key in model.model_fields:
            model = _model_in(model.model_fields[key].annotation) or model
    return [field.alias or name for name, field in model.model_fields.items()]


def _all_keys(model: type[BaseModel], table: str = "") -> Iterator[tuple[str, str]]:
    """Each key of `model` and of the models in it, with the name of its table."""
    for name, field in model.model_fields.items():
        yield table, name
        if inner := _model_in(field.annotation):
            named = f"{name}.NAME" if get_origin(field.annotation) is dict else name
            yield from _all_keys(inner, f"{table}.{named}".lstrip("."))


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
