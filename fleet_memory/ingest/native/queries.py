"""The SQL that checks and normalises native lines, written from the schema.

Only the schema's own names are spliced in. A batch's query covers just the fields that its lines use.
"""

import json
from collections.abc import Iterable, Iterator

from aggregates.schema import (
    ACTIONS,
    COMMON_FIELDS,
    FIELDS,
    KIND_OF_TYPE,
    MAX_LIST_LENGTH,
    MAX_STRING_BYTES,
    RESULTS,
    FieldType,
    fields_of_type,
)

MAX_EVENT_BYTES = 2**20
TOO_LONG = "the line is longer than 1 MiB, the limit for an event"

_INTERDEPENDENT = {*COMMON_FIELDS, "run", "session", "action", "result", "is_error", "path", "paths"}
# Ints are read wider than they are stored, so that one out of range is seen instead of turning null.
_READ_AS = {"string": "VARCHAR", "int": "HUGEINT", "bool": "BOOLEAN", "list": ["VARCHAR"]}
_EMPTY: dict[FieldType, str] = {"string": "''", "int": "0::BIGINT", "bool": "false", "list": "[]::VARCHAR[]"}
_LOCAL_TIME = r"\d{4}-\d\d-\d\d[Tt ]([01]\d|2[0-3]):\d\d:\d\d(\.\d+)?"
_OFFSET = r"([Zz]|[+-]([01]\d|2[0-3])(:?[0-5]\d)?)"
_EVENT_TYPES = [name for name in KIND_OF_TYPE if name != "tick"]
_TYPE_BITS = {name: 1 << place for place, name in enumerate(KIND_OF_TYPE)}
"""DuckDB makes a join of each `IN` with a long list, which costs far more than testing a bit."""

SHAPE = f"""CASE WHEN strlen(text) <= {MAX_EVENT_BYTES} AND json_valid(text) THEN json_structure(text) END"""


def fields_in_use(keys: Iterable[str]) -> list[str]:
    return sorted(_INTERDEPENDENT | FIELDS.keys() & keys)


def checked_lines(table: str, fields: list[str]) -> str:
    """Each line of `table` as an event, with its `problem`, which is null for a good line.

    It reads `native_type_errors`, and takes `$latest`. A line without an id gets its content's hash.
    """
    structure = json.dumps({"at": "VARCHAR"} | {name: _READ_AS[FIELDS[name].type] for name in fields})
    given = ", ".join(_only_where_set(name, f'event."{name}"') + f' AS "{name}"' for name in fields)
    normal = ", ".join(f'{_normalised(name)} AS "{name}"' for name in fields)
    problem = " ".join(f"WHEN {condition} THEN {message}" for condition, message in _checks(fields))
    type_bits = " ".join(f"WHEN '{name}' THEN {bit}" for name, bit in _TYPE_BITS.items())
    return f"""
        WITH parsed AS (
            SELECT *, json_transform(if(starts_with(shape, '{{'), text, NULL), '{structure}') AS event
            FROM {table}
        ), typed AS (
            SELECT *, CASE event.type {type_bits} END AS type_bit FROM parsed
        ), given AS (
            SELECT ordinal, file, line, text, shape, type_bit, event."at" AS "at", {given},
                strlen(text) > {MAX_STRING_BYTES} OR contains(text, 'null') AS suspect,
                CASE WHEN regexp_full_match(event."at", '{_LOCAL_TIME}{_OFFSET}')
                    THEN epoch_us(try_cast(upper(event."at") AS TIMESTAMPTZ)) END AS at_us
            FROM typed
        ), normal AS (
            SELECT ordinal, file, line, hash(shape) AS shape, at_us, CASE {problem} END AS problem, {normal}
            FROM given LEFT JOIN native_type_errors USING (shape, type)
        )
        SELECT * REPLACE (CASE WHEN id = '' THEN 'native:' || md5({_content(fields)}) ELSE id END AS id),
            id = '' AS anonymous
        FROM normal"""


def all_fields(fields: list[str]) -> str:
    """A select list that fills in the fields that a batch does not use."""
    return ", ".join(
        f'"{name}"' if name in fields else f'{_EMPTY[field.type]} AS "{name}"'
        for name, field in FIELDS.items()
    )


def _checks(fields: list[str]) -> Iterator[tuple[str, str]]:
    """Conditions and their messages. The first that holds names the line's problem."""
    yield f"strlen(text) > {MAX_EVENT_BYTES}", f"'{TOO_LONG}'"
    yield "shape IS NULL", "'the line is not valid JSON'"
    yield "NOT starts_with(shape, '{') AND NOT starts_with(ltrim(text), '{')", "'expected a JSON object'"
    yield "coalesce(type, '') = ''", """'"type" is missing'"""
    yield "type = 'tick'", "'ticks come by themselves, every minute; leave this line out'"
    yield _one_of("type", _EVENT_TYPES)
    yield "type_error IS NOT NULL", "type_error"
    yield from _time_checks()
    yield f"kind <> '' AND kind <> {_kind()}", _about("kind", f"but this type is a ' || {_kind()} || '")
    yield _one_of("action", ACTIONS)
    yield _one_of("result", RESULTS)
    yield (
        "result <> '' AND is_error <> (result = 'failed')",
        _about("result", """which conflicts with "is_error": ' || is_error || '; give only one of them"""),
    )
    yield "path <> '' AND path <> paths[1]", _about("path", 'not the first of "paths"; give only one of them')
    for name in fields:
        yield from _size_checks(name)


def _time_checks() -> Iterator[tuple[str, str]]:
    advice = """if(json_exists(text, '/timestamp'), '; rename "timestamp" to "at"', '')"""
    yield """coalesce("at", '') = ''""", f"""'"at" is missing' || {advice}"""
    yield (
        f"""CASE WHEN at_us IS NULL THEN regexp_full_match("at", '{_LOCAL_TIME}') END""",
        _about("at", "which has no offset; add Z for UTC, or one such as +02:00"),
    )
    yield "at_us IS NULL", _about("at", "not an RFC 3339 time such as 2026-10-01T03:00:20Z")
    yield "at_us < 0", _about("at", "which is before 1970")
    yield "at_us > $latest", _about("at", "more than 5 minutes ahead; check the clock and the offset")


def _size_checks(name: str) -> Iterator[tuple[str, str]]:
    column, too_long = f'"{name}"', f"longer than {MAX_STRING_BYTES:,} bytes"
    match FIELDS[name].type:
        case "string":
            yield f"strlen({column}) > {MAX_STRING_BYTES}", f"'{column} is {too_long}'"
        case "int":
            yield f"{column} > {2**63 - 1}", f"'{column} does not fit in 64 bits'"
        case "list":
            yield f"len({column}) > {MAX_LIST_LENGTH}", f"'{column} has more than {MAX_LIST_LENGTH} entries'"
            faulty = (
                f"list_filter({column}, lambda entry: entry IS NULL OR strlen(entry) > {MAX_STRING_BYTES})"
            )
            yield (
                f"CASE WHEN suspect THEN len({faulty}) > 0 END",
                f"'an entry of {column} is ' || if({faulty}[1] IS NULL, 'null, not a string', '{too_long}')",
            )


def _one_of(name: str, values: Iterable[str]) -> tuple[str, str]:
    return f'"{name}" NOT IN ({_quoted(["", *values])})', _about(name, f"not one of {', '.join(values)}")


def _about(name: str, complaint: str) -> str:
    quote = f"""if(json_type(text, '/{name}') = 'VARCHAR', '"', '')"""
    return f"""'"{name}" is ' || {quote} || left("{name}", 60) || {quote} || ', {complaint}'"""


def _normalised(name: str) -> str:
    special = {
        "kind": _kind(),
        "session": _only_where_set(name, "coalesce(nullif(session, ''), run)"),
        "result": _only_where_set(name, "coalesce(nullif(result, ''), if(is_error, 'failed', 'ok'))"),
        "is_error": "coalesce(is_error, result = 'failed')",
        "path": "coalesce(paths[1], path)",
        "paths": "CASE WHEN len(paths) > 0 THEN paths WHEN path <> '' THEN [path] END",
    }
    plain = f'try_cast("{name}" AS BIGINT)' if FIELDS[name].type == "int" else f'"{name}"'
    return f"coalesce({special.get(name, plain)}, {_EMPTY[FIELDS[name].type]})"


def _content(fields: list[str]) -> str:
    """The text that an id is derived from. Stored ids depend on it, so it must never change.

    Empty fields are left out, which keeps it the same whichever fields the batch or the schema has.
    """
    parts = [
        f"""CASE WHEN "{name}" <> {_EMPTY[FIELDS[name].type]} THEN '{name}=' || to_json("{name}") END"""
        for name in fields
    ]
    return f"concat_ws(',', at_us, {', '.join(parts)})"


def _only_where_set(name: str, value: str) -> str:
    if name in COMMON_FIELDS:
        return value
    types = sum(bit for event_type, bit in _TYPE_BITS.items() if name in fields_of_type(event_type))
    return f"CASE WHEN type_bit & {types} > 0 THEN {value} END"


def _kind() -> str:
    cases = " ".join(f"WHEN '{name}' THEN '{kind}'" for name, kind in KIND_OF_TYPE.items())
    return f"CASE type {cases} END"


def _quoted(names: Iterable[str]) -> str:
    return ", ".join(f"'{name}'" for name in names)
