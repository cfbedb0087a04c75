"""Gathering native lines from any number of files, and admitting them a batch at a time."""

from collections.abc import Iterable

import msgspec

from aggregates.journal import MAX_CLOCK_SKEW
from aggregates.sql import Database, run, scalar, transaction
from fleet_memory.derive.admit import admit_native
from fleet_memory.ingest.lines import Chunk
from fleet_memory.ingest.native import queries, shapes
from fleet_memory.ingest.tally import MAX_NAMED_PROBLEMS, Problem, Tally

# Each admission scans the journal's ids, so batches are as large as the memory limit comfortably allows.
_BATCH_LINES = 480_000
_BATCH_BYTES = 128 * 2**20


class NativeBatch:
    def __init__(self, db: Database, tally: Tally, now: int) -> None:
        self._db = db
        self._tally = tally
        self._now = now
        self._files: list[str] = []
        self._lines = self._bytes = 0

    def add_file(self, label: str, chunks: Iterable[Chunk]) -> None:
        """Take one file's lines, admitting whenever the batch is full."""
        if not self._files:
            self._db.execute("""
                CREATE OR REPLACE TEMP TABLE native_lines (ordinal INT, file INT, line BIGINT, text VARCHAR);
                CREATE OR REPLACE TEMP TABLE native_anonymous (file INT, id VARCHAR)""")
        self._files.append(label)
        for chunk in chunks:
            if chunk.too_long:
                self._tally.reject_line(label, chunk.first_line, queries.TOO_LONG)
            self._stage(chunk)
            if self._lines >= _BATCH_LINES or self._bytes >= _BATCH_BYTES:
                self.admit()

    def admit(self) -> None:
        """Check the gathered lines, and commit the good ones."""
        if not self._lines:
            return
        db = self._db
        db.execute(f"""
            CREATE TEMP TABLE native_shaped AS SELECT *, {queries.SHAPE} AS shape FROM native_lines;
            CREATE OR REPLACE TEMP TABLE native_lines AS FROM native_lines LIMIT 0""")
        self._lines = self._bytes = 0
        known = self._judge_shapes()
        fields = queries.fields_in_use({key for shape in known.values() for key in shape})
        checking = f"CREATE TEMP TABLE native_checked AS {queries.checked_lines(fields)}"
        run(db, checking, {"latest": self._now + MAX_CLOCK_SKEW})
        db.execute("DROP TABLE native_shaped; DROP TABLE native_type_errors")
        self._drop_bad_lines()
        self._number_identical_lines()
        self._drop_repeated_ids()
        self._count(known)
        db.execute(f"""CREATE TEMP VIEW native_events AS
                       SELECT {queries.all_fields(fields)}, at_us, ordinal FROM native_checked""")
        with transaction(db):
            self._tally.admitted += admit_native(db, "native_events")
        db.execute("DROP VIEW native_events; DROP TABLE native_checked")

    def _stage(self, chunk: Chunk) -> None:
        run(
            self._db,
            r"""INSERT INTO native_lines
                SELECT $before + n, $file, $first + n - 1, text
                FROM unnest(string_split($text, chr(10))) WITH ORDINALITY AS lines (text, n)
                WHERE starts_with(text, '{') OR NOT regexp_full_match(text, '\s*')""",
            {
                "before": self._lines,
                "file": len(self._files) - 1,
                "first": chunk.first_line,
                "text": self._decoded(chunk),
            },
        )
        self._lines += chunk.end.line - chunk.first_line + 1
        self._bytes += len(chunk.data)

    def _decoded(self, chunk: Chunk) -> str:
        """The chunk's text, with each line that is not UTF-8 rejected and left blank."""
        try:
            return chunk.data.decode()
        except UnicodeDecodeError:
            lines = []
            for number, line in enumerate(chunk.data.split(b"\n"), chunk.first_line):
                try:
                    lines.append(line.decode())
                except UnicodeDecodeError:
                    lines.append("")
                    self._tally.reject_line(
                        self._files[-1], number, "the line is not UTF-8; save it as UTF-8"
                    )
            return "\n".join(lines)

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
            """CREATE TEMP TABLE native_type_errors AS
               SELECT error[1] AS shape, error[2] AS type, error[3] AS type_error
               FROM unnest(json_transform($errors, '[["VARCHAR"]]')) AS errors (error)""",
            {"errors": msgspec.json.encode(errors).decode()},
        )
        return known

    def _drop_bad_lines(self) -> None:
        bad = "FROM native_checked WHERE problem IS NOT NULL"
        first = self._db.execute(
            f"SELECT file, line, problem {bad} ORDER BY ordinal LIMIT {MAX_NAMED_PROBLEMS}"
        )
        self._tally.name([Problem(self._files[file], line, cause) for file, line, cause in first.fetchall()])
        self._tally.rejected += scalar(self._db, f"DELETE {bad}")
        self._tally.events += scalar(self._db, "SELECT count(*) FROM native_checked")

    def _number_identical_lines(self) -> None:
        """Keep identical lines of one file apart: the second gets the id `<hash>-2`, and so on."""
        self._db.execute("""
            INSERT INTO native_anonymous SELECT file, id FROM native_checked WHERE anonymous;
            UPDATE native_checked SET id = native_checked.id || '-' || copy
            FROM (
                SELECT ordinal,
                    copies + 1 - row_number() OVER (PARTITION BY file, id ORDER BY ordinal DESC) AS copy
                FROM native_checked JOIN (
                    SELECT file, id, count(*) AS copies
                    FROM native_anonymous
                    SEMI JOIN (SELECT file, id FROM native_checked WHERE anonymous) USING (file, id)
                    GROUP BY ALL HAVING copies > 1
                ) USING (file, id)
                WHERE anonymous
            ) AS numbered
            WHERE native_checked.ordinal = numbered.ordinal AND copy > 1""")
        run(self._db, "DELETE FROM native_anonymous WHERE file < $open", {"open": len(self._files) - 1})

    def _drop_repeated_ids(self) -> None:
        self._db.execute("""
            DELETE FROM native_checked
            USING (SELECT id, min(ordinal) AS first FROM native_checked GROUP BY id HAVING count(*) > 1)
                AS twice
            WHERE native_checked.id = twice.id AND ordinal > first""")

    def _count(self, known: dict[str, shapes.Shape]) -> None:
        tally = self._tally
        groups = self._db.execute("""SELECT shape, type, action, result, count(*), min(at_us), max(at_us)
                                     FROM native_checked GROUP BY ALL""")
        for shape, event_type, action, result, events, first, last in groups.fetchall():
            tally.cover(first, last)
            tally.unknown_keys.update(dict.fromkeys(shapes.unknown_keys(known[shape], event_type), events))
            if event_type == "tool":
                tally.count_calls(action, result, events)
        sessions = self._db.execute("SELECT DISTINCT session FROM native_checked WHERE session <> ''")
        tally.sessions.update(session for (session,) in sessions.fetchall())
