"""The fires that a replay found, with their events, messages and holds, and how their runs ended."""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import median
from sys import intern
from typing import Any

from aggregates.command_text import text_of
from aggregates.journal import Span, rows_by_seq
from aggregates.schema import TEXT_FIELDS, seen_by
from backtest.results import Fire, FiredOutcomes, HoldSpan, Interruptions, Outcomes
from backtest.totals import SpanTotals
from harness_policy.store.sql import Database, run
from harness_policy.times import SECOND, format_time, to_datetime, to_micros
from policy_engine.evaluation.holds import Hold, advance_holds
from policy_engine.evaluation.replay import RuleTally
from policy_engine.levels import Level
from policy_engine.rules.message import EVENT_FIELDS, PLACEHOLDER, TICK_FIELDS, fill_message
from policy_engine.rules.rule import Rule, fire_id

_EVENTS_AT_ONCE = 10_000
_FIELDS_OF_FIRE = ("harness", "run", "repo", "branch", "path", "machine")
_EVERY_FIELD = set(Fire.model_fields)
"""Fires share this, and their repeated strings, which halves the memory that they take."""


def describe_fires(
    db: Database, rule: Rule, level: Level, tally: RuleTally, sessions: set[str] | None = None
) -> list[Fire]:
    """Adds the sessions of their events to `sessions`."""
    is_tick = rule.on == "tick"
    named = set(PLACEHOLDER.findall(rule.message))
    read = sorted({"id", "session", *_FIELDS_OF_FIRE, *TEXT_FIELDS, *named.intersection(EVENT_FIELDS)})
    fires = []
    events = _events(db, tally, is_tick, read)
    for ((time, seq, *aggregates), key), event in zip(tally.fires, events, strict=True):
        if sessions is not None and event.get("session"):
            sessions.add(event["session"])
        copied: dict[str, Any] = {name: intern(event[name]) for name in _FIELDS_OF_FIRE}
        copied |= text_of(event)
        fires.append(
            Fire.model_construct(
                _EVERY_FIELD,
                id=fire_id(rule.name, rule.hash, event["id"]),
                at=to_datetime(time),
                seq=0 if is_tick else seq,
                event_id=event["id"],
                target=key,
                level=level,
                aggregates=aggregates,
                message=fill_message(rule.message, rule.name, level, time, event, aggregates),
                **copied,
                quoted=[*([event["tool"]] if "tool" in named else ()), *event.get("programs", ())],
            )
        )
    return fires


def _events(db: Database, tally: RuleTally, is_tick: bool, names: Sequence[str]) -> Iterator[dict[str, Any]]:
    """The event of each fire."""
    for first in range(0, len(tally.fires), _EVENTS_AT_ONCE):
        matches = [match for match, _ in tally.fires[first : first + _EVENTS_AT_ONCE]]
        if is_tick:
            yield from (TICK_FIELDS | {"id": f"tick:{format_time(match[0])}"} for match in matches)
        else:
            rows = rows_by_seq(db, [match[1] for match in matches], names)
            yield from (rows[match[1]] for match in matches)


def add_holds(db: Database, rule: Rule, tally: RuleTally, fires: list[Fire], slices: Sequence[Span]) -> None:
    """A fire without a key acts on nothing, so it holds nothing."""
    held = [
        (fire, Hold.of_fire(*match[:2])) for fire, (match, key) in zip(fires, tally.fires, strict=True) if key
    ]
    advance_holds(db, rule, [hold for _, hold in held], slices)
    for fire, hold in held:
        fire.hold = HoldSpan(since=fire.at, until=None if hold.ended is None else to_datetime(hold.ended))


def count_interruptions(
    db: Database, rule: Rule, fires: Sequence[Fire], sessions: Collection[str], totals: SpanTotals
) -> Interruptions:
    """The mark `<adapter>:refusal:<call>` says that the person refused `attempt:<adapter>:<call>`."""
    rows, all_sessions = totals.of(
        db,
        f"""SELECT [coalesce(sum(rows), 0)::BIGINT, count(*) FILTER ("session" <> '')] FROM (
                SELECT "session", count(*) AS rows FROM journal
                WHERE {seen_by(rule.on)} AND time_us BETWEEN $since AND $until GROUP BY ALL)""",
    )
    refused = totals.of(
        db,
        """SELECT coalesce(list('attempt:' || regexp_replace(id, ':refusal:', ':')), []) FROM journal
           WHERE mark = 'refusal' AND time_us >= $since""",
    )
    return Interruptions(
        per_thousand=1000 * len(fires) / max(rows, 1),
        sessions=len(sessions),
        all_sessions=all_sessions,
        refused_by_person=len({fire.event_id for fire in fires}.intersection(refused)),
    )


@dataclass(frozen=True)
class RunEnds:
    """How the runs of a span ended, and when each closed."""

    of_span: Outcomes
    closes: dict[str, tuple[int, str]]
    """The time and outcome of each asked-for run that has closed."""

    def fired_on(self, fires: Iterable[Fire]) -> FiredOutcomes:
        """`fires` must be in journal order."""
        first_fires: dict[str, Fire] = {}
        for fire in fires:
            if fire.run:
                first_fires.setdefault(fire.run, fire)
        ended: Counter[str] = Counter()
        at_close, leads = 0, []
        for name, fire in first_fires.items():
            closed, outcome = self.closes.get(name, (None, ""))
            lead = None if closed is None else closed - to_micros(fire.at)
            if lead is not None and lead <= 0:
                at_close += 1
                continue
            ended[outcome] += 1
            if lead and outcome:
                leads.append(lead / SECOND)
        return FiredOutcomes(
            known=_known(ended),
            unknown=ended[""],
            at_close=at_close,
            median_lead_seconds=median(leads) if leads else None,
        )


def read_run_ends(db: Database, span: Span, asked: Collection[str]) -> RunEnds:
    """A run ends at its first close with an outcome, or else at its last, also if that is after `span`."""
    groups = run(
        db,
        """WITH closes AS (
               SELECT run,
                   coalesce(min(time_us) FILTER (outcome <> ''), max(time_us)) AS closed,
                   first(outcome ORDER BY time_us, seq) FILTER (outcome <> '') AS outcome
               FROM journal WHERE type = 'closed' GROUP BY run
           ),
           runs AS (SELECT DISTINCT run FROM journal WHERE time_us BETWEEN $since AND $until)
           SELECT coalesce(outcome, ''), count(*), list((run, closed)) FILTER (
               closed IS NOT NULL AND run IN (SELECT unnest($asked::JSON::VARCHAR[]))
           )
           FROM runs LEFT JOIN closes USING (run) WHERE run <> '' GROUP BY 1""",
        {**vars(span), "asked": json.dumps(list(asked))},
    ).fetchall()
    ended = Counter({outcome: runs for outcome, runs, _ in groups})
    return RunEnds(
        Outcomes(known=_known(ended), unknown=ended[""]),
        {name: (closed, outcome) for outcome, _, closes in groups for name, closed in closes or ()},
    )


def _known(ended: Counter[str]) -> dict[str, int]:
    return {name: runs for name, runs in sorted(ended.items(), key=lambda each: (-each[1], each[0])) if name}
