"""A quick reading of native lines that are plainly valid.

The SQL check takes tens of milliseconds to plan, which is too long for a few live lines. This module rejects
nothing: a line that it has any doubt about goes to that check.
"""

import hashlib
import json
import re
from datetime import datetime
from typing import Any

from aggregates.schema import (
    ACTIONS,
    FIELDS,
    KIND_OF_TYPE,
    MAX_LIST_LENGTH,
    MAX_STRING_BYTES,
    RESULTS,
    fields_of_type,
)
from aggregates.times import to_micros

Event = dict[str, Any]
"""A normalised event: `at_us`, and the fields that are not empty."""

_LONGEST_LINE = 2**16
_TIME = re.compile(
    r"\d{4}-\d\d-\d\dT([01]\d|2[0-3]):\d\d:\d\d(\.\d{1,6})?(Z|[+-](0\d|1[0-4]):[0-5]\d)", re.ASCII
)
# DuckDB escapes these in its own way, and a derived id depends on that.
_CONTROL_ESCAPE = re.compile(r"\\u00[01]")
_FIELDS_OF_TYPE = {
    name: {field: FIELDS[field].type for field in fields_of_type(name)}
    for name in KIND_OF_TYPE
    if name != "tick"
}
# An object becomes a tuple of pairs, in which a repeated key shows.
_decode = json.JSONDecoder(object_pairs_hook=tuple).decode
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def plain_event(line: str, latest: int) -> Event | None:
    """What the SQL check makes of the line, or None if in doubt. A line without an id stays without."""
    if len(line) > _LONGEST_LINE or not line.startswith("{") or _CONTROL_ESCAPE.search(line):
        return None
    try:
        pairs = _decode(line)
        given = dict(pairs)
        if len(given) < len(pairs) or not _TIME.fullmatch(at := given.pop("at")):
            return None
        at_us = to_micros(datetime.fromisoformat(at))
        types = _FIELDS_OF_TYPE[given["type"]]
        if not 0 <= at_us <= latest or not all(_fits(value, types[name]) for name, value in given.items()):
            return None
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
        return None
    return _normalised(given, at_us)


def content_id(event: Event) -> str:
    """The id of an event that has none, as `queries.checked_lines` derives it."""
    parts = [f"{name}={_encode(value)}" for name, value in sorted(event.items()) if name != "at_us"]
    content = ",".join([str(event["at_us"]), *parts])
    return "native:" + hashlib.md5(content.encode(), usedforsecurity=False).hexdigest()


def _fits(value: object, field_type: str) -> bool:
    match field_type:
        case "string":
            return type(value) is str and len(value.encode()) <= MAX_STRING_BYTES
        case "int":
            return type(value) is int and 0 <= value < 2**63
        case "bool":
            return type(value) is bool
    return (
        type(value) is list and len(value) <= MAX_LIST_LENGTH and all(_fits(each, "string") for each in value)
    )


def _normalised(given: Event, at_us: int) -> Event | None:
    """Fill in the fields that follow from others. None if a given one disagrees, or is not a known word."""
    types = _FIELDS_OF_TYPE[given["type"]]
    implied: Event = {"kind": KIND_OF_TYPE[given["type"]]}
    if "session" in types:
        implied["session"] = given.get("session") or given.get("run", "")
    if "result" in types:
        implied["result"] = given.get("result") or ("failed" if given.get("is_error") else "ok")
        implied["is_error"] = implied["result"] == "failed"
    if "path" in types:
        implied["paths"] = given.get("paths") or ([given["path"]] if given.get("path") else [])
        implied["path"] = next(iter(implied["paths"]), "")
    if any(given.get(name, value) != value for name, value in implied.items()):
        return None
    if given.get("action", "other") not in ACTIONS or given.get("result", "ok") not in RESULTS:
        return None
    return {name: value for name, value in (given | implied).items() if value} | {"at_us": at_us}
