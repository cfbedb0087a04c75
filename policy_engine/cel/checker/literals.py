"""Strings that are read when the rule loads: durations, times, time zones and patterns."""

import re
from datetime import datetime
from fractions import Fraction
from functools import cache, lru_cache

import duckdb

from harness_policy.errors import did_you_mean
from harness_policy.store.database import blank_database
from harness_policy.times import DAY, HOUR, MINUTE, SECOND, to_micros
from policy_engine.cel.errors import Fault
from policy_engine.cel.overloads import FIRST_TIME, LAST_TIME, LONGEST_DURATION
from policy_engine.cel.tree import DURATION, Literal, Node

_UNITS: dict[str, Fraction | int] = {
    "ns": Fraction(1, 1000), "us": 1, "ms": 1000, "s": SECOND, "m": MINUTE, "h": HOUR, "d": DAY,
}  # fmt: skip
_PART = rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_UNITS)})"
_OFFSET = r"([+-]?)([01][0-9]|2[0-3]):([0-5][0-9])"
_TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d{1,6}(\d*))?(?:Z|[+-]\d\d:[0-5]\d)"


def duration_micros(node: Node) -> int:
    text = _text(node, "duration")
    if not re.fullmatch(f"[+-]?(?:0|(?:{_PART})++)", text):
        raise Fault.BAD_DURATION.at(node, found=text)
    parts = [Fraction(number) * _UNITS[unit] for number, unit in re.findall(_PART, text)]
    if any(part % 1 for part in parts):
        raise Fault.TOO_FINE.at(node, found=text)
    if sum(parts) > LONGEST_DURATION:
        raise Fault.DURATION_RANGE.at(node, found=text)
    return int(sum(parts)) * (-1 if text.startswith("-") else 1)


def timestamp_micros(node: Node) -> int:
    text = _text(node, "time")
    shape = re.fullmatch(_TIME, text, re.ASCII)
    try:
        micros = to_micros(datetime.fromisoformat(text))
    except (ValueError, TypeError):
        raise Fault.BAD_TIMESTAMP.at(node, found=text) from None
    if not shape or not FIRST_TIME <= micros <= LAST_TIME:
        raise Fault.BAD_TIMESTAMP.at(node, found=text)
    if (shape[1] or "").strip("0"):
        raise Fault.TOO_FINE.at(node, found=text)
    return micros


def time_zone(node: Node) -> Node:
    """A named zone as it is, and a fixed offset as a duration."""
    text = _text(node, "time zone")
    if offset := re.fullmatch(_OFFSET, "00:00" if text == "UTC" else text):
        micros = int(offset[2]) * HOUR + int(offset[3]) * MINUTE
        return Literal(node.start, node.end, DURATION, -micros if offset[1] == "-" else micros)
    if text not in _zones():
        raise Fault.BAD_ZONE.at(node, found=text, hint=did_you_mean(text, _zones()))
    return node


def check_pattern(pattern: Literal) -> None:
    if cause := _pattern_fault(str(pattern.value)):
        raise Fault.BAD_PATTERN.at(pattern, cause=cause)


@lru_cache(maxsize=256)
def _pattern_fault(pattern: str) -> str:
    """Ask the RE2 that will run it: versions differ in what they accept."""
    with blank_database() as db:
        try:
            db.execute("SELECT regexp_matches('', ?)", [pattern]).fetchall()
        except (duckdb.Error, UnicodeDecodeError) as error:
            return str(error).removeprefix("Invalid Input Error: ")
    return ""


def _text(node: Node, what: str) -> str:
    if not isinstance(node, Literal):
        raise Fault.NOT_LITERAL.at(node, what=what)
    return str(node.value)


@cache
def _zones() -> frozenset[str]:
    """DuckDB's zones, without the abbreviations and legacy names that are not IANA's."""
    query = "SELECT name FROM pg_timezone_names() WHERE name LIKE '%/%' AND name NOT LIKE 'SystemV/%'"
    with blank_database() as db:
        return frozenset(name for (name,) in db.execute(query).fetchall())
