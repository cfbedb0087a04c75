"""CEL's functions and operators on scalars: for each, its types, its SQL and how it can fail.

Timestamps and durations are BIGINT microseconds. An error is NULL, and every form here gives NULL for a NULL
operand.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from harness_policy.times import HOUR, MINUTE, SECOND
from policy_engine.cel.tree import BOOL, BYTES, DOUBLE, DURATION, INT, STRING, TIMESTAMP, UINT, Type

FIRST_TIME = -62_135_596_800 * SECOND
LAST_TIME = 253_402_300_800 * SECOND - 1
LONGEST_DURATION = (2**63 - 1) // 1000
"""CEL's timestamps run from year 1 to 9999, and its durations are 64 bits of nanoseconds."""

ORDERINGS = ("<", "<=", ">", ">=")
CLOCK_PARTS = {
    "getFullYear": "year({})",
    "getMonth": "(month({}) - 1)",
    "getDate": "day({})",
    "getDayOfMonth": "(day({}) - 1)",
    "getDayOfWeek": "dayofweek({})",
    "getDayOfYear": "(dayofyear({}) - 1)",
    "getHours": "hour({})",
    "getMinutes": "minute({})",
    "getSeconds": "second({})",
    "getMilliseconds": "(millisecond({}) % 1000)",
}
METHODS = frozenset({*CLOCK_PARTS, "contains", "startsWith", "endsWith"})
"""Those that are written `x.f(…)` only."""
EITHER_WAY = frozenset({"size", "matches"})

_OVERFLOW = "integer overflow"
_BLANK = r"[\s\v]*"
_DECIMAL = r"[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?|(?i:inf|infinity|nan))"


@dataclass(frozen=True)
class Overload:
    """One signature of a function: its result type, its SQL, and how it can fail."""

    result: Type
    sql: str
    """With `{0}` and `{1}` for the operands."""
    failure: str = ""
    raises: bool = False
    """Whether `sql` fails by raising, so that it needs a TRY around it."""


_Row = tuple[str, tuple[Type, ...], Overload]


def _arithmetic() -> Iterator[_Row]:
    """Whole numbers are computed in 128 bits and narrowed.

    Catching overflow with TRY is slow on each row that raises, and inexact: inside it DuckDB turns
    `x + 1 - 1` into `x`.
    """
    for whole, narrow in ((INT, "BIGINT"), (UINT, "UBIGINT")):
        for sign in "+-*":
            wide = "UHUGEINT" if (whole, sign) == (UINT, "*") else "HUGEINT"
            sql = f"TRY_CAST({{0}}::{wide} {sign} {{1}}::{wide} AS {narrow})"
            yield sign, (whole, whole), Overload(whole, sql, _OVERFLOW)
        quotient = _cast_if("{1} <> 0", "{0}::HUGEINT // {1}::HUGEINT", narrow)
        yield "/", (whole, whole), Overload(whole, quotient, "division by zero")
        # In CEL the least int modulo -1 overflows, as its quotient does.
        defined = "{1} <> 0" + (f" AND ({{1}} <> -1 OR {{0}} >= {1 - 2**63})" if whole == INT else "")
        yield "%", (whole, whole), Overload(whole, _cast_if(defined, "{0} % {1}", narrow), "modulus by zero")
    yield "neg", (INT,), Overload(INT, "TRY_CAST(0 - {0}::HUGEINT AS BIGINT)", _OVERFLOW)
    for sign in "+-*/":
        yield sign, (DOUBLE, DOUBLE), Overload(DOUBLE, f"({{0}} {sign} {{1}})")
    yield "neg", (DOUBLE,), Overload(DOUBLE, "(- {0})")
    yield "!", (BOOL,), Overload(BOOL, "(NOT {0})")


def _orderings() -> Iterator[_Row]:
    for sign in ORDERINGS:
        for ordered in (INT, UINT, STRING, BYTES, BOOL, TIMESTAMP, DURATION):
            yield sign, (ordered, ordered), Overload(BOOL, f"({{0}} {sign} {{1}})")
        yield (
            sign,
            (DOUBLE, DOUBLE),
            Overload(BOOL, unless(f"{{0}} {sign} {{1}}", "isnan({0}) OR isnan({1})")),
        )


def unless(comparison: str, has_nan: str) -> str:
    """DuckDB takes NaN for the greatest number, and equal to itself; in CEL it compares with nothing."""
    return f"(({comparison}) > ({has_nan}))"


def _text() -> Iterator[_Row]:
    for text, length in ((STRING, "length"), (BYTES, "octet_length")):
        yield "+", (text, text), Overload(text, "({0} || {1})")
        yield "size", (text,), Overload(INT, length + "({0})")
    for name, sql in (("contains", "contains"), ("startsWith", "prefix"), ("endsWith", "suffix")):
        yield name, (STRING, STRING), Overload(BOOL, sql + "({0}, {1})")
    matches = Overload(BOOL, "regexp_matches({0}, {1}, 'c')", "invalid regular expression", True)
    yield "matches", (STRING, STRING), matches


def _times() -> Iterator[_Row]:
    ranges = {TIMESTAMP: (FIRST_TIME, LAST_TIME), DURATION: (-LONGEST_DURATION, LONGEST_DURATION)}
    for left, sign, right, result in (
        (TIMESTAMP, "+", DURATION, TIMESTAMP),
        (DURATION, "+", TIMESTAMP, TIMESTAMP),
        (TIMESTAMP, "-", DURATION, TIMESTAMP),
        (TIMESTAMP, "-", TIMESTAMP, DURATION),
        (DURATION, "+", DURATION, DURATION),
        (DURATION, "-", DURATION, DURATION),
    ):
        value, (low, high) = f"({{0}} {sign} {{1}})", ranges[result]
        sql = f"(CASE WHEN {value} BETWEEN {low} AND {high} THEN {value} END)"
        yield sign, (left, right), Overload(result, sql, f"{result} out of range")
    for name, part in CLOCK_PARTS.items():
        yield name, (TIMESTAMP,), Overload(INT, part.format("make_timestamp({0})"))
        # The checker has turned an offset such as "+05:30" into a duration.
        yield name, (TIMESTAMP, DURATION), Overload(INT, part.format("make_timestamp({0} + {1})"))
        yield name, (TIMESTAMP, STRING), Overload(INT, part.format("timezone({1}, make_timestamptz({0}))"))
    for name, unit in (("getHours", HOUR), ("getMinutes", MINUTE), ("getSeconds", SECOND)):
        yield name, (DURATION,), Overload(INT, f"({{0}} // {unit})")
    yield "getMilliseconds", (DURATION,), Overload(INT, "({0} // 1000 % 1000)")


def _cast_if(condition: str, value: str, sql_type: str) -> str:
    return f"(CASE WHEN {condition} THEN TRY_CAST({value} AS {sql_type}) END)"


def _parsed(pattern: str, sql_type: str) -> str:
    """DuckDB's casts also read `1_000` and `0x10`, and round `1.5`."""
    return f"TRY_CAST(regexp_extract({{0}}, '^{_BLANK}({pattern}){_BLANK}$', 1) AS {sql_type})"


def _trimmed(text: str, unit: str) -> str:
    """Six decimals become three or none where the rest are zeros."""
    return rf"(regexp_replace({text}, '(\.000)?000$', '') || '{unit}')"


def _conversions() -> Iterator[_Row]:
    for same in (INT, UINT, DOUBLE, STRING, BYTES, BOOL, TIMESTAMP, DURATION):
        yield same.name, (same,), Overload(same, "{0}")
    for source, target, sql, failure in (
        (UINT, INT, _cast_if(f"{{0}} <= {2**63 - 1}", "{0}", "BIGINT"), _OVERFLOW),
        (INT, UINT, _cast_if("{0} >= 0", "{0}", "UBIGINT"), _OVERFLOW),
        (DOUBLE, INT, _cast_if("abs({0}) < 2 ** 63", "trunc({0})", "BIGINT"), _OVERFLOW),
        (DOUBLE, UINT, _cast_if("{0} >= 0", "trunc({0})", "UBIGINT"), _OVERFLOW),
        (STRING, INT, _parsed("[+-]?[0-9]+", "BIGINT"), "the string is not an int"),
        (STRING, UINT, _parsed(r"\+?[0-9]+", "UBIGINT"), "the string is not a uint"),
        (STRING, DOUBLE, _parsed(_DECIMAL, "DOUBLE"), "the string is not a double"),
        (STRING, BOOL, _BOOL_OF_STRING, "the string is not a bool"),
        (TIMESTAMP, INT, f"(({{0}} - ({FIRST_TIME})) // {SECOND} + ({FIRST_TIME // SECOND}))", ""),
        (INT, TIMESTAMP, _TIME_OF_SECONDS, "timestamp out of range"),
        (INT, DOUBLE, "({0} + 0::DOUBLE)", ""),
        (UINT, DOUBLE, "({0} + 0::DOUBLE)", ""),
        (STRING, BYTES, "encode({0})", ""),
        (TIMESTAMP, STRING, _trimmed("strftime(make_timestamp({0}), '%Y-%m-%dT%H:%M:%S.%f')", "Z"), ""),
        (DURATION, STRING, _trimmed("({0}::DECIMAL(18, 0) * 0.000001)::VARCHAR", "s"), ""),
    ):  # fmt: skip
        yield target.name, (source,), Overload(target, sql, failure)
    for plain in (INT, UINT, BOOL):
        yield "string", (plain,), Overload(STRING, "({0}::VARCHAR || '')")
    yield "string", (BYTES,), Overload(STRING, "decode({0})", "the bytes are not UTF-8", True)


_BOOL_OF_STRING = (
    "(CASE WHEN {0} IN ('1', 't', 'true', 'TRUE', 'True') THEN true"
    " WHEN {0} IN ('0', 'f', 'false', 'FALSE', 'False') THEN false END)"
)
_TIME_OF_SECONDS = _cast_if(
    f"{{0}} BETWEEN {FIRST_TIME // SECOND} AND {LAST_TIME // SECOND}", f"{{0}}::HUGEINT * {SECOND}", "BIGINT"
)


def _table() -> dict[str, dict[tuple[Type, ...], Overload]]:
    table: dict[str, dict[tuple[Type, ...], Overload]] = {}
    for rows in (_arithmetic, _orderings, _text, _times, _conversions):
        for name, operands, overload in rows():
            table.setdefault(name, {})[operands] = overload
    return table


OVERLOADS = _table()
