"""Which queries a replay of the live rows needs.

Between two imports, removals or changes of rules lies a *segment*, whose live rows and ticks each saw one
journal, up to themselves. A query for each rule and segment would be exact and slow. So a rule leaves out
the rows at which it cannot be true, and takes in one query the segments that no change sets apart for it.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from aggregates.journal import LIVE_TICKS, Span, cut, with_removed_rows
from aggregates.windows import Window, selected_rows, with_aggregates
from harness_policy.store.sql import Database, columns, run
from harness_policy.times import NEVER
from policy_engine.evaluation.bounds import counting_bounds
from policy_engine.evaluation.plan import Plan, rows_of
from policy_engine.live.running import RULESETS

_SEGMENTS = f"""
    CREATE TEMP TABLE segments AS
    WITH steps AS (
        SELECT seq, time_us, live, kind FROM journal WHERE seq > (SELECT min(seq) FROM {RULESETS})
        UNION ALL SELECT seq, time_us, true, 'tick' FROM {LIVE_TICKS}
        UNION ALL SELECT DISTINCT gone_at, NULL, false, NULL FROM journal WHERE gone_at < {NEVER}
        UNION ALL SELECT seq, NULL, false, NULL FROM {RULESETS}
    ),
    found AS (
        SELECT min(seq) AS first, max(seq) AS last, min(time_us) AS since, max(time_us) AS until,
            count(*) FILTER (kind NOT IN ('tick', 'call')) AS rows
        FROM (SELECT *, count(*) FILTER (NOT live) OVER (ORDER BY seq ROWS UNBOUNDED PRECEDING) AS breaks
              FROM steps)
        WHERE live AND seq > ? GROUP BY breaks
    )
    SELECT found.*, armed.seq AS ruleset FROM found ASOF JOIN {RULESETS} armed ON first > armed.seq"""


@dataclass(frozen=True)
class Segment:
    """Live rows and ticks, from the seq `first` to `last`, with no other change of the store between."""

    first: int
    last: int
    since: int
    until: int
    rows: int
    ruleset: int
    """The seq of the ruleset in force."""


@dataclass
class Batch:
    """For one rule, the journal as it was at `seq` gives the live rows of `segments` what they saw."""

    segments: list[Segment]
    span: Span
    gone_at: int
    """When the first of the rows that may match was removed."""

    @property
    def seq(self) -> int:
        return self.segments[-1].last

    def segment_of(self, seq: int) -> Segment | None:
        segment = self.segments[bisect_right(self.segments, seq, key=lambda each: each.first) - 1]
        return segment if segment.first <= seq <= segment.last else None


@contextmanager
def planning(db: Database, after: int, last: int) -> Iterator["ReplayPlanner"]:
    """For the seqs between two rewinds. On this cursor, `journal` then holds every row that it had held."""
    with with_removed_rows(db, last, NEVER):
        db.execute(_SEGMENTS, [after])
        try:
            yield ReplayPlanner(db)
        finally:
            db.execute("DROP TABLE temp.main.segments")


class ReplayPlanner:
    """Cuts the live history into segments, and groups them into the queries that each rule needs."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self.segments = [Segment(*row) for row in db.execute("FROM segments ORDER BY first").fetchall()]
        self.slices = cut(db, _span_of(self.segments)) if self.segments else []

    def within(self, span: Span) -> list[Span]:
        """`span`, in slices that fit in memory."""
        parts = (Span(max(each.since, span.since), min(each.until, span.until)) for each in self.slices)
        return [part for part in parts if part.since <= part.until]

    def batches(self, plan: Plan, running_in: Sequence[Segment]) -> list[Batch]:
        """In order. They cover every live row and tick of those segments at which the rule may be true."""
        if not running_in or not (suspects := self._suspects(plan, _span_of(running_in))):
            return []
        changes = self._changes(plan, _span_of(running_in))
        reach = max((window.length for window in plan.windows), default=0)
        wanted, batches, latest_changed = {each.first for each in running_in}, list[Batch](), -NEVER
        for segment in self.segments:
            latest_changed = max(latest_changed, changes.get(segment.first, -NEVER))
            if segment.first not in wanted or segment.first not in suspects:
                continue
            span, gone_at = suspects[segment.first]
            last = batches[-1] if batches else None
            if last and latest_changed <= last.span.since - reach and segment.last < last.gone_at:
                last.segments.append(segment)
                last.span, last.gone_at = Span(last.span.since, span.until), min(last.gone_at, gone_at)
            else:
                batches.append(Batch([segment], span, gone_at))
                latest_changed = -NEVER
        return batches

    def _suspects(self, plan: Plan, span: Span) -> dict[int, tuple[Span, int]]:
        """By segment, the span of the rows at which the rule may be true, and their first removal.

        Counts are taken over every row that ever was, so none is lower than the one that was seen.
        """
        kind, floors = plan.program.kind, list(_floors(plan))
        enough = " AND ".join(f"a{index} >= {least}" for index, (_, least) in enumerate(floors)) or "true"
        picked = columns(sorted({"time_us", "seq", *plan.reads}))
        own, admitted = (f"{NEVER} AS gone_at", "true"), f"JOIN {LIVE_TICKS} admitted USING (time_us)"
        if kind != "tick":
            own, admitted = ("gone_at", "live"), ""
        found: dict[int, tuple[Span, int]] = {}
        for part in self.within(span):
            subjects = f"""SELECT subject_id, {picked}, {own[0]} FROM ({rows_of(kind, part)}) e
                           WHERE {own[1]} AND {plan.guard}"""
            counted = with_aggregates(subjects, [window for window, _ in floors], part)
            query = f"""
                SELECT first, min(time_us), max(time_us), min(gone_at) FROM (
                    SELECT {"admitted" if admitted else "e"}.seq, time_us, gone_at
                    FROM ({counted}) e {admitted} WHERE {enough}
                ) ASOF JOIN segments ON seq >= first GROUP BY first"""
            for first, since, until, gone_at in run(self._db, query, plan.values).fetchall():
                earlier, earlier_gone = found.get(first, (Span(since, until), gone_at))
                found[first] = Span(earlier.since, until), min(gone_at, earlier_gone)
        return found

    def _changes(self, plan: Plan, span: Span) -> dict[int, int]:
        """By segment, the time of the newest row that the rule reads and that came or went just before it."""
        read = " UNION ALL ".join(
            selected_rows(selector, {"live": "live", "gone_at": "gone_at"}, window.length, span)
            for window in plan.windows
            for selector in ([window.selector, window.reset] if window.reset else [window.selector])
        )
        if not read:
            return {}
        query = f"""
            SELECT first, max(time_us) FROM (
                SELECT time_us, unnest([if(live, {NEVER}, seq), gone_at]) AS changed FROM ({read})
                WHERE NOT live OR gone_at < {NEVER}
            ) ASOF JOIN segments ON changed < first GROUP BY first"""
        return dict(run(self._db, query, plan.values).fetchall())


def _span_of(segments: Sequence[Segment]) -> Span:
    return Span(min(each.since for each in segments), max(each.until for each in segments))


def _floors(plan: Plan) -> Iterator[tuple[Window, int]]:
    """Aggregates that more rows never lower, each with a value below which the rule is not true."""
    for call, least in counting_bounds(plan.program.conjuncts):
        function = "distinct" if call.function == "distinct" else "count"
        yield replace(plan.windows[call.index], function=function, reset=()), least
