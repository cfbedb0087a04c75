"""Checking and normalising native lines, without admitting any.

A line's shape is its `json_structure`. Millions of lines have a handful of shapes, so each is judged once.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import msgspec

from aggregates.schema import FIELDS, KIND_OF_TYPE, SUMMABLE_FIELDS, FieldType, fields_of_type
from fleet_memory.ingest.native import queries
from harness_policy.errors import did_you_mean
from harness_policy.store.sql import Database, run, scalar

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

_OPEN_SETS = ("mark", "outcome", "edge", "status", "previous_status", "flags")
_NOT_IN_REPO = r"^(/|~/|\.\.?/|[A-Za-z]:[\\/])"


def _type_errors(shape: Shape) -> Iterator[tuple[str, str]]:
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


def find_oddities(db: Database, fields: list[str]) -> tuple[int, int, int, str] | None:
    """How many rows of `native_checked` have such a value; then the file, line and complaint of the first."""
    cases = " ".join(f"WHEN {odd} THEN ['{name}', {value}]" for name, odd, value in _tests(fields))
    found = run(
        db,
        f"""SELECT count(*), arg_min((file, line, oddity), ordinal)
            FROM (SELECT ordinal, file, line, CASE {cases} END AS oddity FROM native_checked)
            WHERE oddity IS NOT NULL""",
    )
    events, first = found.fetchall()[0]
    return (events, first[0], first[1], _complaint(*first[2])) if events else None


def _tests(fields: list[str]) -> Iterator[tuple[str, str, str]]:
    """Each field, the condition that it is odd, and the odd value. Only the schema's words are spliced in."""
    for name in fields:
        known = ", ".join(f"'{value}'" for value in FIELDS[name].values)
        if name in SUMMABLE_FIELDS:
            yield name, f"{name} < 0", f"{name}::VARCHAR"
        elif name in ("paths", "flags"):
            odd = f"entry NOT IN ({known})" if known else f"regexp_matches(entry, '{_NOT_IN_REPO}')"
            entries = f"list_filter({name}, lambda entry: {odd})"
            yield name, f"len({entries}) > 0", f"{entries}[1]"
        elif name in _OPEN_SETS:
            yield name, f"{name} NOT IN ('', {known})", name


def _complaint(name: str, value: str) -> str:
    if name in SUMMABLE_FIELDS:
        return f'"{name}" is {value}, which would lower a sum; give 0 or more'
    if name == "paths":
        return f'a path is "{value[:60]}"; give it from the root of the repository, as in "src/app.py"'
    known = FIELDS[name].values
    advice = did_you_mean(value, known) or f"; the usual values are {', '.join(known)}"
    return f'"{name}" {"has" if FIELDS[name].type == "list" else "is"} "{value[:60]}"{advice}'


@dataclass(frozen=True)
class Checked:
    """What the check of some native lines found."""

    rejected: int
    problems: list[tuple[int, int, str]]
    """The file, line and cause of rejected lines, in order."""
    shapes: dict[int, Shape]
    """By the hash that `native_checked` has as `shape`."""
    fields: list[str]
    """Those that `native_checked` has as columns."""


class NativeLines:
    """Lines that wait to be checked. They lie in temporary tables, so a connection has one set at a time."""

    def __init__(
        self, db: Database, loader: Database | None = None, table: str = "temp.native_lines"
    ) -> None:
        """With another cursor as the `loader`, and a `table` that both see, `add` leaves `db` free."""
        self._db, self._loader, self._table = db, loader or db, table
        self.count = 0

    def add(self, text: str, file: int = 0, first_line: int = 1) -> None:
        """Take whole lines. Blank ones are left out, but keep their numbers."""
        if not self.count:
            kind = "TEMP TABLE" if self._loader is self._db else "TABLE"
            names = "ordinal INT, file INT, line BIGINT, text VARCHAR, shape VARCHAR"
            self._loader.execute(f"CREATE OR REPLACE {kind} {self._table} ({names})")
        run(
            self._loader,
            rf"""INSERT INTO {self._table}
                SELECT $before + n, $file, $first + n - 1, text, {queries.SHAPE}
                FROM unnest(string_split($text, chr(10))) WITH ORDINALITY AS lines (text, n)
                WHERE starts_with(text, '{{') OR NOT regexp_full_match(text, '\s*')""",
            {"before": self.count, "file": file, "first": first_line, "text": text},
        )
        self.count += text.count("\n") + 1

    def check(self, latest: int, most_problems: int | None = None) -> Checked:
        """Use up the lines added so far, rejecting also those dated after `latest`. Call `add` first.

        The valid events are left in the temporary table `native_checked`. The view `native_events` shows them
        with every field, `at_us`, `ordinal`, `file`, `line`, and `anonymous` for an id made from the content.
        Ids may repeat.
        """
        db = self._db
        self.count = 0
        known = self._judge_shapes()
        fields = queries.fields_in_use({key for shape in known.values() for key in shape})
        checking = (
            f"CREATE OR REPLACE TEMP TABLE native_checked AS {queries.checked_lines(self._table, fields)}"
        )
        run(db, checking, {"latest": latest})
        db.execute(f"""
            DROP TABLE {self._table};
            DROP TABLE native_type_errors;
            CREATE OR REPLACE TEMP VIEW native_events AS
            SELECT {queries.all_fields(fields)}, at_us, ordinal, file, line, anonymous FROM native_checked""")
        bad = "FROM native_checked WHERE problem IS NOT NULL"
        naming = f"SELECT file, line, problem {bad} ORDER BY ordinal LIMIT $most"
        problems = run(db, naming, {"most": most_problems}).fetchall()
        return Checked(scalar(db, f"DELETE {bad}"), problems, known, fields)

    def _judge_shapes(self) -> dict[int, Shape]:
        """Fill `native_type_errors`, and return the shape of every line that is an object."""
        found = self._db.execute(f"""
            SELECT hash(shape), shape, json_transform(shape, '"MAP(VARCHAR, JSON)"')
            FROM (SELECT DISTINCT shape FROM {self._table} WHERE starts_with(shape, '{{'))""").fetchall()
        errors = [(text, *error) for _, text, shape in found for error in _type_errors(shape)]
        run(
            self._db,
            """CREATE OR REPLACE TEMP TABLE native_type_errors AS
               SELECT error[1] AS shape, error[2] AS type, error[3] AS type_error
               FROM unnest(json_transform($errors, '[["VARCHAR"]]')) AS errors (error)""",
            {"errors": msgspec.json.encode(errors).decode()},
        )
        return {hashed: shape for hashed, _, shape in found}
