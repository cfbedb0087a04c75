"""A scratch journal on which cases are played."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from aggregates.admission import append_history, last_seq
from aggregates.journal import Span
from aggregates.sql import Database
from aggregates.times import format_time, to_micros
from aggregates.windows import AFTER_EVENTS
from backtest.explain.places import Place
from backtest.testing.cases import Case, Entry, Suite
from fleet_memory.ingest.native.check import NativeLines


@dataclass(frozen=True)
class Timeline:
    """A case, as it lies in the journal."""

    case: Case
    span: Span
    entries: dict[Place, int]
    """For each event and listed tick, its position in the case's `events`."""


class Stage:
    def __init__(self, db: Database, suites: Sequence[Suite]) -> None:
        """Check and normalise every event as ingest does, adding each fault to its suite's problems.

        All suites share one query, since planning it costs far more than running it.
        """
        self.db = db
        events = [
            (suite, ("case", number, "events", position), case, entry)
            for suite in suites
            for number, case in enumerate(suite.cases)
            for position, entry in enumerate(case.events)
            if not case.is_tick(entry)
        ]
        self._ordinals = {id(entry): ordinal for ordinal, (*_, entry) in enumerate(events)}
        for ordinal, problem in self._check([_line(case, entry) for *_, case, entry in events]):
            suite, path, *_ = events[ordinal]
            suite.complain(path, problem)

    def lay_out(self, starts: Sequence[tuple[Case, int]]) -> list[Timeline]:
        """Empty the journal, and put each case into it at its time. Cases must come in order, and apart."""
        timelines, rows = [], list[tuple[int, int, int]]()
        first_seq = last_seq(self.db) + 1
        for case, start in starts:
            entries, first_row = {}, len(rows)
            moments = [(at, position) for position, entry in enumerate(case.events) for at in entry.times()]
            for at, position in sorted(moments):
                if (ordinal := self._ordinals.get(id(case.events[position]))) is None:
                    entries[start + at, AFTER_EVENTS] = position
                else:
                    entries[start + at, first_seq + len(rows)] = position
                    rows.append((ordinal, start + at, len(rows) - first_row + 1))
            timelines.append(Timeline(case, Span(start, start + case.length), entries))
        self.db.execute("DELETE FROM journal")
        append_history(
            self.db,
            """SELECT test_events.* EXCLUDE (ordinal, anonymous, id), placed[2] AS at_us, n AS ordinal,
                   if(anonymous, 'e' || placed[3], id) AS id
               FROM unnest($rows::JSON::BIGINT[][]) WITH ORDINALITY AS rows (placed, n)
               JOIN test_events ON test_events.ordinal = placed[1]""",
            "native",
            {"rows": json.dumps(rows)},
        )
        return timelines

    def _check(self, lines: list[str]) -> list[tuple[int, str]]:
        """Fill `test_events`, and return the position and problem of each bad line."""
        native = NativeLines(self.db)
        native.add("\n".join(lines), first_line=0)
        problems = native.check(latest=2**62).problems
        self.db.execute("""CREATE OR REPLACE TEMP TABLE test_events AS
                           SELECT * EXCLUDE (at_us, ordinal, file, line), line AS ordinal
                           FROM native_events""")
        return [(line, cause) for _, line, cause in problems]


def _line(case: Case, entry: Entry) -> str:
    native = case.fields_of(entry) | {"at": format_time(to_micros(case.start) + entry.at)}
    return json.dumps(native)
