"""When holds end.

At each tick a hold's rule is evaluated again, with `event` still the firing event and the windows ending
at the tick. The hold ends once that has been false, and not an error, for a whole cooldown.
"""

import json
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from operator import itemgetter

from aggregates.journal import Span
from aggregates.windows import AFTER_EVENTS, with_aggregates
from harness_policy.store.sql import Database, columns, run
from harness_policy.times import DAY, HOUR, MINUTE
from policy_engine.cel.tree import fields_read
from policy_engine.evaluation.plan import Plan, next_tick
from policy_engine.rules.rule import Rule

_TICKS_PER_QUERY = 1_000_000

TickRange = tuple[int, int]
"""A first and a last tick."""


@dataclass
class Hold:
    """The progress of one hold towards its end, tick by tick."""

    seq: int
    """Of the firing event."""
    next_tick: int
    """The first tick that has not been looked at."""
    quiet_from: int
    """The tick since which the rule has been false."""
    ended: int | None = None

    @classmethod
    def of_fire(cls, time: int, seq: int) -> "Hold":
        return cls(seq, next_tick(time), next_tick(time))

    def advance(self, not_false: Sequence[TickRange], last_tick: int, cooldown: int) -> None:
        """Pass the ticks up to `last_tick`, given the sorted ranges in which the rule was not false."""
        wait = next_tick(cooldown)
        for index in range(bisect_left(not_false, self.next_tick, key=itemgetter(1)), len(not_false)):
            first, last = not_false[index]
            if first > min(last_tick, self.quiet_from + wait):
                break
            self.quiet_from = min(last, last_tick) + MINUTE
        self.next_tick = last_tick + MINUTE
        if self.quiet_from + wait <= last_tick:
            self.ended = self.quiet_from + wait


def advance_holds(
    db: Database, rule: Rule, holds: Sequence[Hold], slices: Iterable[Span], events: str = "journal"
) -> None:
    """Pass the ticks of `slices`, setting `ended` on the holds that end. Without an aggregate none does.

    The table `events` holds the firing events.
    """
    if not rule.program.aggregates or not holds:
        return
    plan = Plan.of(rule.program)
    fields = sorted(fields_read(rule.program.root) - {"time_us"})
    twin_of = _twins(db, events, fields, holds)
    for span in slices:
        # Most holds end soon after their evidence ages out, so look that far first, then further.
        ahead = next_tick(min(max(window.length for window in plan.windows), DAY) + rule.cooldown + HOUR)
        final = span.until // MINUTE * MINUTE
        while waiting := [hold for hold in holds if hold.ended is None and hold.next_tick <= final]:
            wanted = sorted(
                (twin_of[hold.seq], hold.next_tick, min(hold.next_tick + ahead, final)) for hold in waiting
            )
            not_false = _not_false(db, plan, events, fields, _merged(wanted))
            for hold in waiting:
                hold.advance(not_false[twin_of[hold.seq]], min(hold.next_tick + ahead, final), rule.cooldown)
            ahead *= 4


def _twins(db: Database, events: str, fields: list[str], holds: Sequence[Hold]) -> dict[int, int]:
    """For each firing event, one that the rule cannot tell from it. Twins share their evaluations."""
    return dict(
        run(
            db,
            f"""SELECT seq, min(seq) OVER (PARTITION BY {columns(["kind", *fields])}) FROM {events}
                WHERE seq IN (SELECT unnest($seqs::JSON::BIGINT[]))""",
            {"seqs": json.dumps([hold.seq for hold in holds])},
        ).fetchall()
    )


def _merged(wanted: list[tuple[int, int, int]]) -> list[list[int]]:
    """Sorted (seq, first tick, last tick), with the overlaps of one seq joined."""
    merged: list[list[int]] = []
    for seq, first, last in wanted:
        if merged and merged[-1][0] == seq and first <= merged[-1][2]:
            merged[-1][2] = max(merged[-1][2], last)
        else:
            merged.append([seq, first, last])
    return merged


def _batches(wanted: list[list[int]]) -> Iterator[list[list[int]]]:
    longest = max((last - first) // MINUTE + 1 for _, first, last in wanted)
    remaining = iter(sorted(wanted, key=itemgetter(1)))
    while batch := list(islice(remaining, max(1, _TICKS_PER_QUERY // longest))):
        yield batch


def _not_false(
    db: Database, plan: Plan, events: str, fields: list[str], wanted: list[list[int]]
) -> dict[int, list[TickRange]]:
    """For each event, the ranges among the wanted ticks in which the rule is true or an error."""
    subjects = f"""
        SELECT row_number() OVER () AS subject_id, {AFTER_EVENTS} AS seq, * FROM (
            SELECT {columns(["fired", *fields])}, unnest(generate_series(ask[2], ask[3], {MINUTE})) AS time_us
            FROM (SELECT unnest($wanted::JSON::BIGINT[][]) AS ask)
            JOIN (SELECT seq AS fired, * FROM {events}) ON fired = ask[1]
        )"""
    not_false: dict[int, list[TickRange]] = defaultdict(list)
    for batch in _batches(wanted):
        span = Span(batch[0][1], max(last for _, _, last in batch))
        ranges = run(
            db,
            f"""SELECT fired, min(time_us), max(time_us) FROM (
                    SELECT fired, time_us,
                        time_us - {MINUTE} * row_number() OVER (PARTITION BY fired ORDER BY time_us) AS part
                    FROM ({with_aggregates(subjects, plan.windows, span)}) e
                    WHERE ({plan.guard} AND {plan.verdict}) IS NOT FALSE
                ) GROUP BY fired, part ORDER BY ALL""",
            {**plan.values, "wanted": json.dumps(batch)},
        ).fetchall()
        for seq, first, last in ranges:
            not_false[seq].append((first, last))
    return not_false
