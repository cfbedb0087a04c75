"""What the keys and JSON types of a line say about it.

A line's shape is its `json_structure`. Millions of lines have a handful of shapes, so each is judged once.
"""

from collections.abc import Iterator, Mapping

from aggregates.schema import FIELDS, KIND_OF_TYPE, FieldType, fields_of_type

Shape = Mapping[str, str]
"""From each key to the structure of its value, as JSON text."""

_ACCEPTED: dict[FieldType, tuple[str, ...]] = {
    "string": ('"VARCHAR"',),
    "int": ('"BIGINT"', '"UBIGINT"'),
    "bool": ('"BOOLEAN"',),
    "list": ('["VARCHAR"]', '["NULL"]'),
}
_EXPECTED: dict[FieldType, str] = {
    "string": "a string",
    "int": "a whole number of at most 64 bits",
    "bool": "true or false",
    "list": "a list of strings",
}
_FOUND = {
    '"VARCHAR"': "a string",
    '"BIGINT"': "a number",
    '"UBIGINT"': "a number",
    '"DOUBLE"': "a floating-point number",
    '"BOOLEAN"': "a boolean",
    '["VARCHAR"]': "a list",
    '["NULL"]': "a list",
    '"JSON"': "an object or two values",
}
_KEYS_OF_TYPE = {name: {"at", *fields_of_type(name)} for name in KIND_OF_TYPE}


def type_errors(shape: Shape) -> Iterator[tuple[str, str]]:
    """Each event type for which `shape` has a value of the wrong JSON type, with the message."""
    wrong = {
        key: f'"{key}" must be {_EXPECTED[FIELDS[key].type]}, not {_describe(found)}'
        for key, found in shape.items()
        if key in FIELDS and found not in ('"NULL"', *_ACCEPTED[FIELDS[key].type])
    }
    for event_type, keys in _KEYS_OF_TYPE.items():
        if message := next((message for key, message in wrong.items() if key in keys), None):
            yield event_type, message


def unknown_keys(shape: Shape, event_type: str) -> list[str]:
    return [key for key in shape if key not in _KEYS_OF_TYPE[event_type]]


def _describe(structure: str) -> str:
    return _FOUND.get(structure, "a list of other values" if structure.startswith("[") else "an object")
