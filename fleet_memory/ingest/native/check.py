"""Checking and normalising native lines, without admitting any."""

from dataclasses import dataclass

import msgspec

from aggregates.sql import Database, run, scalar
from fleet_memory.ingest.native import queries, shapes


@dataclass(frozen=True)
class Checked:
    rejected: int
    problems: list[tuple[int, int, str]]
    """The file, line and cause of rejected lines, in order."""
    shapes: dict[str, shapes.Shape]
    fields: list[str]
    """Those that `native_checked` has as columns."""


class NativeLines:
    """Lines that wait to be checked. They lie in temporary tables, so a connection has one set at a time."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self.count = 0

    def add(self, text: str, file: int = 0, first_line: int = 1) -> None:
        """Take whole lines. Blank ones are left out, but keep their numbers."""
        if not self.count:
            self._db.execute(
                "CREATE OR REPLACE TEMP TABLE native_lines (ordinal INT, file INT, line BIGINT, text VARCHAR)"
            )
        run(
            self._db,
            r"""INSERT INTO native_lines
                SELECT $before + n, $file, $first + n - 1, text
                FROM unnest(string_split($text, chr(10))) WITH ORDINALITY AS lines (text, n)
                WHERE starts_with(text, '{') OR NOT regexp_full_match(text, '\s*')""",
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
        db.execute(f"""
            CREATE OR REPLACE TEMP TABLE native_shaped AS
            SELECT *, {queries.SHAPE} AS shape FROM native_lines;
            DROP TABLE native_lines""")
        self.count = 0
        known = self._judge_shapes()
        fields = queries.fields_in_use({key for shape in known.values() for key in shape})
        checking = f"CREATE OR REPLACE TEMP TABLE native_checked AS {queries.checked_lines(fields)}"
        run(db, checking, {"latest": latest})
        db.execute(f"""
            DROP TABLE native_shaped;
            DROP TABLE native_type_errors;
            CREATE OR REPLACE TEMP VIEW native_events AS
            SELECT {queries.all_fields(fields)}, at_us, ordinal, file, line, anonymous FROM native_checked""")
        bad = "FROM native_checked WHERE problem IS NOT NULL"
        naming = f"SELECT file, line, problem {bad} ORDER BY ordinal LIMIT $most"
        problems = run(db, naming, {"most": most_problems}).fetchall()
        return Checked(scalar(db, f"DELETE {bad}"), problems, known, fields)

    def _judge_shapes(self) -> dict[str, shapes.Shape]:
        """Fill `native_type_errors`, and return the shape of every line that is an object."""
        known: dict[str, shapes.Shape] = dict(
            self._db.execute("""
                SELECT shape, json_transform(shape, '"MAP(VARCHAR, JSON)"')
                FROM (SELECT DISTINCT shape FROM native_shaped WHERE starts_with(shape, '{'))""").fetchall()
        )
        errors = [(text, *error) for text, shape in known.items() for error in shapes.type_errors(shape)]
        run(
            self._db,
            """CREATE OR REPLACE TEMP TABLE native_type_errors AS
               SELECT error[1] AS shape, error[2] AS type, error[3] AS type_error
               FROM unnest(json_transform($errors, '[["VARCHAR"]]')) AS errors (error)""",
            {"errors": msgspec.json.encode(errors).decode()},
        )
        return known
