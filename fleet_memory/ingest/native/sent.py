"""Native lines that a program sends: few at a time, and each sender wants its own answer.

The SQL check takes tens of milliseconds to plan, which is too long for a few live lines. This module rejects
nothing: a line that it has any doubt about goes to that check.
"""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from datetime import datetime
from typing import Any

from aggregates.journal import MAX_CLOCK_SKEW
from aggregates.schema import (
    ACTIONS,
    FIELDS,
    KIND_OF_TYPE,
    MAX_LIST_LENGTH,
    MAX_STRING_BYTES,
    RESULTS,
    TEXT_FIELDS,
    fields_of_type,
)
from fleet_memory.calls.given import cleaned
from fleet_memory.derive.admit import IdBloomFilter, admit_events
from fleet_memory.ingest.native.check import NativeLines
from harness_policy.store.sql import Database, columns
from harness_policy.times import to_micros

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


def _plain_event(line: str, latest: int) -> Event | None:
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


def _content_id(event: Event) -> str:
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


def read_sent(
    opening: Callable[[], AbstractContextManager[Database]], text: str, now: int, keeps_text: bool = True
) -> tuple[dict[int, Event], dict[int, str]]:
    """By line number, the valid events and why each other line is rejected. It changes nothing stored.

    The ids are those that the same lines get in a file. Only a doubtful line needs `opening`.
    """
    latest, lines = now + MAX_CLOCK_SKEW, text.removeprefix("\ufeff").split("\n")
    events: dict[int, Event] = {}
    for index, line in enumerate(lines):
        if event := _plain_event(line, latest):
            events[index + 1], lines[index] = event, ""
    anonymous = {number for number, event in events.items() if "id" not in event}
    for number in anonymous:
        events[number]["id"] = _content_id(events[number])
    problems: dict[int, str] = {}
    if any(line.strip(" \t\r") for line in lines):
        names = ("at_us", *FIELDS)
        with opening() as db:
            doubtful = NativeLines(db)
            doubtful.add("\n".join(lines))
            problems = {number: cause for _, number, cause in doubtful.check(latest).problems}
            checked = db.execute(f"SELECT line, anonymous, {columns(names)} FROM native_events").fetchall()
        for number, is_anonymous, *values in checked:
            filled = {name: value for name, value in zip(names, values, strict=True) if value}
            events[number] = {"at_us": 0} | filled
            anonymous |= {number} if is_anonymous else set()
    copies = Counter[str]()
    for number in sorted(anonymous):
        copies[content := events[number]["id"]] += 1
        if copies[content] > 1:
            events[number]["id"] += f"-{copies[content]}"
    for event in events.values():
        for name in TEXT_FIELDS:
            if (given := event.pop(name, None)) and keeps_text and (kept := cleaned(name, given)):
                event[name] = kept
    return dict(sorted(events.items())), problems


def admit_sent(
    db: Database, batches: Sequence[Sequence[Event]], id_filter: IdBloomFilter | None = None
) -> list[int]:
    """Admit the batches as one, inside `admitting`. Gives how many events of each were new."""
    firsts: dict[str, tuple[int, Event]] = {}
    for sender, batch in enumerate(batches):
        for event in batch:
            firsts.setdefault(event["id"], (sender, event))
    admitted = admit_events(db, [event for _, event in firsts.values()], id_filter)
    new = Counter(firsts[each][0] for each in admitted)
    return [new[sender] for sender in range(len(batches))]
