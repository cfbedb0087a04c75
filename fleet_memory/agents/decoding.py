"""Decoding transcript lines: quickly when they are regular, and leniently when they are not."""

import json
import math
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, Generic, TypeVar

import msgspec

from fleet_memory.agents.observation import BadLineError
from harness_policy.times import to_micros

T = TypeVar("T")

_MAX_ODD_KEYS = 32
_MAX_DIGITS = 18
_LAST_TIME = to_micros(datetime(9999, 1, 1, tzinfo=UTC))
_STEP = re.compile(r"\.(\w+)|\[(\d+)\]")
_SPACE = re.compile(r"\s*")
_TOLERANT = json.JSONDecoder(
    strict=False,
    parse_int=lambda digits: int(digits) if len(digits) <= _MAX_DIGITS else None,
    parse_float=lambda digits: float(digits) if math.isfinite(float(digits)) else None,
    parse_constant=lambda _: None,
)


class LineDecoder(Generic[T]):
    """Decodes into a type whose fields all have defaults. A value of the wrong type reads as absent."""

    def __init__(self, shape: type[T]) -> None:
        self._decode = msgspec.json.Decoder(shape).decode

    def decode(self, line: bytes | str) -> list[T]:
        """The objects on the line: at least one, and nearly always just one."""
        try:
            return [self._decode(line)]
        except (ValueError, RecursionError):
            text = line if isinstance(line, str) else line.decode("utf-8-sig", "replace")
        try:
            return [self._fit(value) for value in _objects(text)]
        except json.JSONDecodeError as error:
            raise BadLineError(f"not valid JSON: {error.msg} (column {error.colno})") from None
        except RecursionError:
            raise BadLineError("nested too deeply") from None

    def _fit(self, value: dict[str, Any]) -> T:
        for _ in range(_MAX_ODD_KEYS):
            try:
                # "replace" is for lone surrogates, which agents leave where they cut output short.
                return self._decode(json.dumps(value, ensure_ascii=False).encode("utf-8", "replace"))
            except msgspec.ValidationError as error:
                _remove(value, str(error).rpartition("`$")[2])
        raise BadLineError(f"more than {_MAX_ODD_KEYS} values have the wrong type")


def _objects(text: str) -> Iterator[dict[str, Any]]:
    text, position = text.strip(), 0
    while True:
        value, position = _TOLERANT.raw_decode(text, position)
        if not isinstance(value, dict):
            raise BadLineError("not a JSON object")
        yield value
        if position == len(text):
            return
        position = _SPACE.match(text, position).end()  # type: ignore[union-attr]


def _remove(value: Any, path: str) -> None:
    """Delete what msgspec's path, such as `.message.content[0].id`, points at."""
    *way, last = (key or int(index) for key, index in _STEP.findall(path))
    for step in way:
        value = value[step]
    del value[last]


def read_time(text: str) -> int:
    """Microseconds, or 0 when `text` is no usable time. Agents write UTC, so that is the default."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return 0
    micros = to_micros(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
    return micros if 0 < micros < _LAST_TIME else 0
