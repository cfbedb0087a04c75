"""Turning an event of real history into a case that is known to behave as history did."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from aggregates.errors import RefusedError
from aggregates.sql import Database
from aggregates.store import scratch_store
from aggregates.times import MINUTE, SECOND, format_duration, format_time, to_micros
from aggregates.windows import AFTER_EVENTS
from backtest.explain.conditions import evaluate_at
from backtest.explain.places import Place
from backtest.explain.results import Explanation, Row
from backtest.testing.aliases import SORTS, fields_named, named_values, values_of, with_aliases
from backtest.testing.case_text import case_text
from backtest.testing.cases import read_suite
from backtest.testing.play import key_at, play
from backtest.testing.results import Captured
from backtest.testing.stage import Stage
from policy_engine.fire_id import parse_fire_id
from policy_engine.rules.rule import Rule
from policy_engine.rules.source import RuleText

MAX_CAPTURED_EVENTS = 2_000
_MAX_EARLIER_MATCHES = 5
_NAMES = {
    "fired": "captured: the last entry fires",
    "suppressed": "captured: the cooldown suppresses the last entry",
    "no_match": "captured: the last entry does not match",
    "error": "captured: the last entry gives an evaluation error",
}


@dataclass(frozen=True)
class _Trial:
    text: str
    """The case, marked as the rule behaves on it."""
    same_values: bool
    """Whether each condition and aggregate has the value that it had in history."""
    same_firing: bool
    earlier_fire: str | None
    """The id in history of the last earlier event that fires for the same key."""


def capture(
    rule: Rule, subject: Explanation, explain: Callable[[str], Explanation], tests: RuleText
) -> Captured:
    """What to append to `tests`. `explain` explains another event of the same replay, by its id."""
    if subject.verdict == "wrong_kind":
        raise RefusedError(f"the rule is on {rule.on}, so it never sees this event; choose another")
    with scratch_store() as db:
        rows = _enough_rows(db, rule, subject, explain)
        text, kept = _with_fewest_real_values(db, rule, subject, rows)
    notes = [
        f"Real {sort} values were kept, since replacing them changes what the rule sees." for sort in kept
    ]
    separator = "" if not tests.text else "\n" if tests.text.endswith("\n") else "\n\n"
    addition = "" if text in tests.text else separator + text
    if problems := read_suite(tests.model_copy(update={"text": tests.text + addition}), rule.on).problems:
        raise RefusedError(
            f"cannot add a case to {tests.path}: line {problems[0].line}: {problems[0].message}"
        )
    return Captured(
        rule=rule.name,
        tests_path=tests.path,
        addition=addition,
        events=len(rows),
        verdict=subject.verdict,
        aggregates=[reading.value for reading in subject.aggregates],
        kept=kept,
        notes=notes,
    )


def _enough_rows(
    db: Database, rule: Rule, subject: Explanation, explain: Callable[[str], Explanation]
) -> list[Row]:
    """The event and what it counted. Where a cooldown decides, also the earlier matches that it hangs on."""
    anchors = [subject]
    for _ in range(_MAX_EARLIER_MATCHES + 1):
        rows = _rows_of(anchors)
        trial = _try(db, rule, subject, rows, _real_values(rows, SORTS.values()))
        if not trial.same_values:
            raise RefusedError(
                "a case of this event does not give the values that history gave; write one by hand from "
                "`harness rules explain`"
            )
        if trial.same_firing:
            return rows
        cooling = [each.cooldown.started_by for each in anchors if each.verdict == "suppressed"]
        wanted = [*(parse_fire_id(fire).event_id for fire in cooling if fire), trial.earlier_fire]
        known = {None, *(anchor.row.event["id"] for anchor in anchors)}
        if not (event_id := next((each for each in wanted if each not in known), None)):
            break
        anchors.append(explain(event_id))
    raise RefusedError(
        "whether this event fires hangs on a long chain of cooldowns, which a short case cannot repeat; "
        "capture the first fire of the series"
    )


def _rows_of(anchors: Sequence[Explanation]) -> list[Row]:
    readings = [reading for anchor in anchors for reading in anchor.aggregates]
    rows = [anchor.row for anchor in anchors]
    rows += [row for reading in readings for row in (*reading.rows, reading.reset_row) if row]
    by_place = {(row.at, row.seq or AFTER_EVENTS): row for row in rows}
    if (needed := max([len(by_place), *(each.total_rows for each in readings)])) > MAX_CAPTURED_EVENTS:
        raise RefusedError(
            f"the case would need {needed:,} events, and capture takes at most {MAX_CAPTURED_EVENTS:,}; "
            'choose an earlier event, or write the case by hand with "repeat"'
        )
    return [by_place[place] for place in sorted(by_place)]


def _with_fewest_real_values(
    db: Database, rule: Rule, subject: Explanation, rows: Sequence[Row]
) -> tuple[str, list[str]]:
    """The case's text, and the sorts of identifier that could not all be replaced."""

    def faithful(kept: set[str]) -> str | None:
        trial = _try(db, rule, subject, rows, kept | named_values(rule.program))
        return trial.text if trial.same_values and trial.same_firing else None

    if text := faithful(set()):
        return text, []
    sorts = sorted({SORTS[name] for name in fields_named(rule.program) if name in SORTS})
    for sort in list(sorts):
        if faithful(_real_values(rows, others := [each for each in sorts if each != sort])):
            sorts = others
    if text := faithful(_real_values(rows[-1:], sorts)) or faithful(_real_values(rows, sorts)):
        return text, sorts
    raise RefusedError("with its identifiers replaced, the case no longer behaves as history did")


def _real_values(rows: Sequence[Row], sorts: Collection[str]) -> set[str]:
    return values_of((row.event for row in rows), set(sorts))


def _try(db: Database, rule: Rule, subject: Explanation, rows: Sequence[Row], kept: set[str]) -> _Trial:
    """Play the case from its text, as `rules test` will."""
    name, reads = _NAMES[subject.verdict], fields_named(rule.program)
    # Ages rounded down to the second keep every row on its side of each window's edge.
    end = to_micros(subject.row.at)
    ages = [(end - to_micros(row.at)) // SECOND * SECOND for row in rows]
    length = -(-ages[0] // MINUTE) * MINUTE if rule.on == "tick" else ages[0]
    start = format_time(end - length) if "time_us" in reads else None
    events = with_aliases((_essentials(row, "id" in reads) for row in rows), kept)
    entries = [{"at": format_duration(length - age), **each} for age, each in zip(ages, events, strict=True)]

    suite = read_suite(RuleText(path="", text=case_text(name, start, entries)), rule.on)
    stage = Stage(db, [suite])
    if suite.problems:
        raise RefusedError(f"this event cannot be written as a case: {suite.problems[0].message}")
    played = next(play(stage, rule, suite.cases))
    positions, first = played.timeline.entries, played.timeline.span.since
    last = max(positions)
    found = evaluate_at(db, rule.program, *last)

    def id_in_history(place: Place) -> str:
        if place in positions:
            return str(rows[positions[place]].event["id"])
        return f"tick:{format_time(end - length + place[0] - first)}"

    marked = {place: entries[position] for place, position in positions.items()}
    for place in played.fires:
        tick = {"at": format_duration(place[0] - first), "type": "tick"}
        marked[place] = marked.get(place, tick) | {"fires": True}
    key = key_at(db, rule, last)
    earlier = [place for place, fired_for in played.fires.items() if fired_for == key and place < last]
    return _Trial(
        text=case_text(name, start, [marked[place] for place in sorted(marked)]),
        same_values=found.conjuncts == [each.value for each in subject.conditions]
        and found.aggregates == [each.value for each in subject.aggregates],
        same_firing=(last in played.fires) == (subject.verdict == "fired"),
        earlier_fire=id_in_history(earlier[-1]) if earlier else None,
    )


def _essentials(row: Row, with_id: bool) -> dict[str, Any]:
    """The event without the fields that follow from others."""
    event = row.event
    implied = {
        "at": True,
        "is_error": True,
        "id": not with_id or event["type"] == "tick",
        "path": "paths" in event,
        "session": event.get("session") == event.get("run"),
    }
    return {key: value for key, value in event.items() if not implied.get(key)}
