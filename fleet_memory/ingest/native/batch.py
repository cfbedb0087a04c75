"""Gathering native lines from any number of files, and admitting them a batch at a time."""

import json
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import cycle

import msgspec

from aggregates.admission import LiveCursor, admit, admitting, is_in_demand, note_backlog
from aggregates.journal import MAX_CLOCK_SKEW
from aggregates.schema import TEXT_FIELDS
from fleet_memory.calls.given import cleaned
from fleet_memory.derive.admit import admit_native
from fleet_memory.derive.lookups import with_root_sessions
from fleet_memory.ingest.lines import Chunk, Position
from fleet_memory.ingest.native import check, queries
from fleet_memory.ingest.native.check import Checked, NativeLines, find_oddities
from fleet_memory.ingest.opening import NATIVE, Cursor, Opened, save_cursors
from fleet_memory.ingest.tally import MAX_NAMED_PROBLEMS, IngestTally, Problem
from harness_policy.store.sql import Database, attached_memory, run, scalar, stage
from harness_policy.zstd import ZstdError

# Each admission scans the journal's ids, so batches are as large as the memory limit comfortably allows.
# DuckDB gives each core a row group, so a batch ends just short of filling its second.
_BATCH_LINES = 2 * 122_880
_BATCH_BYTES = 128 * 2**20
_SLICE_BYTES = 2 * 2**20
"""A batch while hooks wait for the writer."""
_EVENTS = "(SELECT * EXCLUDE (file, line, anonymous) FROM native_events)"

# Identical lines have one time, so they stand close together.
_LATEST_ANONYMOUS = """SELECT to_json(coalesce(list(id), [])) FROM (
    SELECT id FROM (SELECT id, rowid AS place FROM native_anonymous ORDER BY place DESC LIMIT 1000)
    ORDER BY place)"""
_HISTORY = 'SELECT "session", at_us FROM native_events WHERE at_us <= $until'


class NativeBatch:
    """Native lines that wait to be admitted together."""

    def __init__(self, db: Database, tally: IngestTally, now: int, keeps_text: bool) -> None:
        self._keeps_text = keeps_text
        self._db = db
        self._tally = tally
        self._now = now
        self._files: list[str] = []
        self._lines = NativeLines(db)
        self._bytes = 0
        self._unreadable: list[Problem] = []
        """Lines of this batch that were rejected unchecked. The tally is for the thread that admits."""

    def add_file(self, label: str, chunks: Iterable[Chunk]) -> None:
        """Take one file's lines, admitting whenever the batch is full."""
        if not self._files:
            self._db.execute("CREATE OR REPLACE TEMP TABLE native_anonymous (file INT, id VARCHAR)")
        self._files.append(label)
        chunks = iter(chunks)
        while self._fill(chunks):
            if isinstance(self._db, LiveCursor):
                self.admit()
            else:
                self._admit_while_reading(chunks)

    def _fill(self, chunks: Iterator[Chunk]) -> bool:
        """Take chunks until the batch is full. False if they end first."""
        for chunk in chunks:
            self.add_chunk(chunk)
            # Another chunk like this one would not fit.
            is_full = self._lines.count + chunk.end.line - chunk.first_line >= _BATCH_LINES
            if is_full or self._bytes >= (_SLICE_BYTES if is_in_demand(self._db) else _BATCH_BYTES):
                return True
        return False

    def _admit_while_reading(self, chunks: Iterator[Chunk]) -> None:
        """Admit the batch and the rest of the file. An optimisation: reading alone would use one core."""
        db, is_full, fault = self._db, True, None
        with db.cursor() as loader, attached_memory(loader) as shared, ThreadPoolExecutor(1) as thread:
            tables = cycle((f"{shared}.even", f"{shared}.odd"))
            while is_full:
                admitted = thread.submit(self._admit, self._take(NativeLines(db, loader, next(tables))))
                try:
                    is_full = self._fill(chunks)
                except (OSError, ZstdError) as error:  # The lines before the damage count.
                    is_full, fault = False, error
                admitted.result()
            self.admit()
        if fault:
            raise fault

    def resume_file(self, label: str, anonymous: list[str]) -> None:
        """Begin a file whose earlier lines without an id of their own were given those in `anonymous`."""
        self.add_file(label, [])
        values = {"file": len(self._files) - 1, "ids": json.dumps(anonymous)}
        run(self._db, "INSERT INTO native_anonymous SELECT $file, unnest($ids::JSON::VARCHAR[])", values)

    def add_chunk(self, chunk: Chunk) -> None:
        """Take more of the latest file."""
        if chunk.too_long:
            self._unreadable.append(Problem(self._files[-1], chunk.first_line, queries.TOO_LONG))
        self._lines.add(self._decoded(chunk), len(self._files) - 1, chunk.first_line)
        self._bytes += len(chunk.data)

    def admit(self, first: Callable[[], None] = lambda: None) -> None:
        """Check the gathered lines, and commit the good ones together with whatever `first` writes."""
        if (lines := self._take(NativeLines(self._db))).count:
            self._admit(lines, first)

    def _take(self, following: NativeLines) -> NativeLines:
        """End the batch, and give its lines."""
        for problem in self._unreadable:
            self._tally.reject_line(*problem)
        taken, self._lines, self._bytes, self._unreadable = self._lines, following, 0, []
        return taken

    def _admit(self, lines: NativeLines, first: Callable[[], None] = lambda: None) -> None:
        db, tally = self._db, self._tally
        checked = lines.check(self._now + MAX_CLOCK_SKEW, MAX_NAMED_PROBLEMS)
        tally.name([Problem(self._files[file], line, cause) for file, line, cause in checked.problems])
        tally.rejected += checked.rejected
        tally.events += scalar(db, "SELECT count(*) FROM native_checked")
        self._number_identical_lines()
        self._drop_repeated_ids()
        self._count(checked)
        for name in set(TEXT_FIELDS).intersection(checked.fields):
            self._clean(name)

        def store() -> int:
            first()
            return admit_native(db, _EVENTS)

        tally.admitted += admit(db, store)
        db.execute("DROP VIEW native_events; DROP TABLE native_checked")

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
                    cause = "the line is not UTF-8; save it as UTF-8"
                    self._unreadable.append(Problem(self._files[-1], number, cause))
            return "\n".join(lines)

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

    def _clean(self, name: str) -> None:
        db = self._db
        if not self._keeps_text:
            db.execute(f"UPDATE native_checked SET {name} = []")
            return
        given = db.execute(f"SELECT DISTINCT {name} FROM native_checked").fetchall()
        changes = [{"old": old, "new": new} for (old,) in given if (new := cleaned(name, old)) != old]
        if not changes:
            return
        stage(db, "native_cleaned", changes, {"old": ["VARCHAR"], "new": ["VARCHAR"]})
        db.execute(f"""UPDATE native_checked SET {name} = new FROM native_cleaned WHERE {name} = old;
                       DROP TABLE native_cleaned""")

    def _count(self, checked: Checked) -> None:
        tally, known = self._tally, checked.shapes
        groups = self._db.execute("""SELECT shape, type, action, result, count(*), min(at_us), max(at_us)
                                     FROM native_checked GROUP BY ALL""")
        for shape, event_type, action, result, events, first, last in groups.fetchall():
            tally.cover(first, last)
            tally.unknown_keys.update(dict.fromkeys(check.unknown_keys(known[shape], event_type), events))
            if event_type == "tool":
                tally.actions[action] += events
                tally.unknown_verifies += events if (action, result) == ("verify", "unknown") else 0
        sessions = self._db.execute("SELECT DISTINCT session FROM native_checked WHERE session <> ''")
        tally.sessions.update(session for (session,) in sessions.fetchall())
        if "repo" in checked.fields:
            repos = self._db.execute("SELECT DISTINCT repo FROM native_checked")
            tally.repos.update(repo for (repo,) in repos.fetchall())
        if odd := find_oddities(self._db, checked.fields):
            events, file, line, complaint = odd
            tally.odd_events += events
            tally.first_oddity = tally.first_oddity or Problem(self._files[file], line, complaint)


def follow_events(
    db: Database, opened: Opened, tally: IngestTally, now: int, history_until: int, keeps_text: bool
) -> None:
    """The cursor's state is the ids of the latest lines that gave none, so that their copies stay apart."""
    source, batch = opened.source, NativeBatch(db, tally, now, keeps_text)
    cursor = opened.start or Cursor(NATIVE, Position(), b"[]", None, "")

    def note(position: Position) -> None:
        nonlocal cursor
        note_backlog(db, with_root_sessions(_HISTORY), now, {"until": history_until})
        cursor = Cursor(NATIVE, position, scalar(db, _LATEST_ANONYMOUS).encode(), None, "")
        save_cursors(db, {source.key: cursor})

    batch.resume_file(source.label, msgspec.json.decode(cursor.state))
    for chunk in opened.chunks:
        batch.add_chunk(chunk)
        batch.admit(partial(note, chunk.end))
    if not opened.lines.unfinished_line:
        with admitting(db):
            save_cursors(db, {source.key: replace(cursor, stamp=source.stamp)})
