"""Turning an event of real history into a case that is known to behave as history did."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from aggregates.windows import AFTER_EVENTS
from backtest.explain.conditions import evaluate_at
from backtest.explain.evidence import gather
from backtest.explain.results import Explanation, JournalRow, Place
from backtest.testing.aliases import SORTS, named_values, values_of, with_aliases
from backtest.testing.case_text import Timed, case_text, folded
from backtest.testing.cases import read_suite
from backtest.testing.play import Played, ScratchJournal, key_at, play
from backtest.testing.results import Captured, PartValue
from harness_policy.errors import RefusedError
from harness_policy.store.database import scratch_store
from harness_policy.store.sql import Database
from harness_policy.text import counted
from harness_policy.times import MINUTE, SECOND, format_duration, format_time, to_micros
from policy_engine.cel.program import compile_expression, fields_named
from policy_engine.rules.rule import Rule, parse_fire_id
from policy_engine.rules.source import RuleText

MAX_SURROUNDING_EVENTS = 300
_WINDOW_WITHOUT_AGGREGATES = 30 * MINUTE


@dataclass(frozen=True)
class CapturedHistory:
    """The history around an event that its test case must repeat."""

    window: str
    rows: list[JournalRow]
    """The latest of the run's events in the window."""
    earlier: int
    """How many more the window holds."""


def surroundings_of(db: Database, rule: Rule, subject: JournalRow) -> CapturedHistory | None:
    """Over the rule's longest window. None for an event without a run."""
    if "run" not in subject.event:
        return None
    longest = max((call.window for call in rule.program.aggregates), default=_WINDOW_WITHOUT_AGGREGATES)
    of_run = f'count({{"kind": "run_event", "run": event.run}}, duration("{longest // SECOND}s")) > 0'
    place = (to_micros(subject.at), subject.seq)
    (evidence,) = gather(db, compile_expression(of_run, rule.on), [place], MAX_SURROUNDING_EVENTS)
    (reading,) = evidence.aggregates
    return CapturedHistory(format_duration(longest), reading.rows, reading.total_rows - len(reading.rows))


def other_rows(
    found: CapturedHistory, needed: Sequence[JournalRow], reads: Collection[str]
) -> list[JournalRow]:
    """Those not yet in the case. They lose what only makes like events differ, unless the rule reads it."""
    taken = {row.seq for row in needed}
    others = [row for row in found.rows if row.seq not in taken]
    digests = Counter(row.event.get("digest") for row in (*needed, *others))

    def plain(row: JournalRow) -> JournalRow:
        noise = {"tokens", "cost_cents", *["digest"] * (digests[row.event.get("digest")] == 1)}
        event = {key: value for key, value in row.event.items() if key not in noise or key in reads}
        return row.model_copy(update={"event": event})

    return [plain(row) for row in others]


MAX_CAPTURED_EVENTS = 2_000
_MAX_EARLIER_MATCHES = 5


@dataclass(frozen=True)
class _Trial:
    start: str | None
    timeline: list[Timed]
    """Marked as the rule behaves on it."""
    same_values: bool
    """Whether each condition and aggregate has the value that it had in history."""
    same_firing: bool
    earlier_fire: str | None
    """The id in history of the last earlier event that fires for the same key."""

    @property
    def faithful(self) -> bool:
        return self.same_values and self.same_firing


def capture(
    rule: Rule,
    subject: Explanation,
    explain: Callable[[str], Explanation],
    around: CapturedHistory | None,
    tests: RuleText,
) -> Captured:
    """What to append to `tests`. `explain` explains another event of the same replay, by its id."""
    if subject.verdict == "wrong_kind":
        raise RefusedError(f"the rule is on {rule.on}, so it never sees this event; choose another")
    with scratch_store() as db:
        needed = _enough_rows(db, rule, subject, explain)
        real, kept = _fewest_real_values(db, rule, subject, needed)
        others = other_rows(around, needed, fields_named(rule.program)) if around else []
        trial, taken = _with_most_others(db, rule, subject, needed, others, real)
        timeline = _compact(db, rule, subject, trial)
    name, left_out = _name(subject.row), _left_out(around, len(others) - taken)
    return Captured(
        rule=rule.name,
        tests_path=tests.path,
        addition=_addition(tests, rule, name, case_text(name, trial.start, timeline, left_out)),
        events=len(needed) + taken,
        verdict=subject.verdict,
        aggregates=[PartValue(expression=each.call, value=each.value) for each in subject.aggregates],
        left_out=left_out,
        kept=kept,
        notes=[
            f"Real {sort} values were kept, since replacing them changes what the rule sees." for sort in kept
        ],
    )


def _name(row: JournalRow) -> str:
    """One for each event, without its id. It says nothing of firing, since the user may change the marks."""
    mark = sha256(f"{to_micros(row.at)} {row.event['id']}".encode()).hexdigest()[:8]
    return f"captured {row.event['type']} event {mark}"


def _left_out(around: CapturedHistory | None, dropped: int) -> str:
    if around is None:
        return "Left out: every event that the rule did not count."
    parts = [f"uncounted events of other runs or kinds, or over {around.window} old"]
    if around.earlier:
        parts.append(f"this run's uncounted events before its latest {len(around.rows):,}")
    if dropped:
        parts.append(f"{counted(dropped, 'event')} of this run that would change the verdict in a short case")
    return f"Left out: {'; '.join(parts)}."


def _addition(tests: RuleText, rule: Rule, name: str, text: str) -> str:
    separator = "" if not tests.text else "\n" if tests.text.endswith("\n") else "\n\n"
    addition = "" if f'"{name}"' in tests.text else separator + text
    if not (
        problems := read_suite(tests.model_copy(update={"text": tests.text + addition}), rule.on).problems
    ):
        return addition
    said = f"line {problems[0].line}: {problems[0].message}"
    if problems[0].line > tests.text.count("\n") + 1 and re.search(r"(?m)^\s*case\s*=", tests.text):
        said = "it has `case = [ … ]`, which nothing can follow; start each case with [[case]] instead"
    raise RefusedError(f"cannot add a case to {tests.path}: {said}")


def _enough_rows(
    db: Database, rule: Rule, subject: Explanation, explain: Callable[[str], Explanation]
) -> list[JournalRow]:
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


def _rows_of(anchors: Sequence[Explanation]) -> list[JournalRow]:
    readings = [reading for anchor in anchors for reading in anchor.aggregates]
    rows = [anchor.row for anchor in anchors]
    rows += [row for reading in readings for row in (*reading.rows, reading.reset_row) if row]
    by_place = {_place(row): row for row in rows}
    if (needed := max([len(by_place), *(each.total_rows for each in readings)])) > MAX_CAPTURED_EVENTS:
        raise RefusedError(
            f"the case would need {needed:,} events, and capture takes at most {MAX_CAPTURED_EVENTS:,}; "
            'choose an earlier event, or write the case by hand with "repeat"'
        )
    return [by_place[place] for place in sorted(by_place)]


def _fewest_real_values(
    db: Database, rule: Rule, subject: Explanation, rows: Sequence[JournalRow]
) -> tuple[set[str], list[str]]:
    """The values that get no alias, and the sorts of identifier that could not all be replaced."""
    named = named_values(rule.program)

    def faithful(kept: set[str]) -> bool:
        return _try(db, rule, subject, rows, kept | named).faithful

    if faithful(set()):
        return named, []
    sorts = sorted({SORTS[name] for name in fields_named(rule.program) if name in SORTS})
    for sort in list(sorts):
        if faithful(_real_values(rows, others := [each for each in sorts if each != sort])):
            sorts = others
    for kept in (_real_values(rows[-1:], sorts), _real_values(rows, sorts)):
        if faithful(kept):
            return kept | named, sorts
    raise RefusedError("with its identifiers replaced, the case no longer behaves as history did")


def _with_most_others(
    db: Database,
    rule: Rule,
    subject: Explanation,
    needed: list[JournalRow],
    others: list[JournalRow],
    real: set[str],
) -> tuple[_Trial, int]:
    """The case, and how many of `others` it holds.

    Cut off from its own past, one of them may fire where history did not, and suppress the captured event.
    Those that look like that event go first.
    """
    keys = ("type", "action", "result", "flags", "mark")
    unlike = [row for row in others if any(row.event.get(key) != subject.row.event.get(key) for key in keys)]
    for taken in (others, unlike):
        rows = sorted([*needed, *taken], key=_place)
        if taken and (trial := _try(db, rule, subject, rows, real)).faithful:
            return trial, len(taken)
    return _try(db, rule, subject, needed, real), 0


def _compact(db: Database, rule: Rule, subject: Explanation, trial: _Trial) -> list[Timed]:
    """Folding moves events a little, so it is kept only if the rule cannot tell."""
    timeline = folded(trial.timeline)
    if len(timeline) < len(trial.timeline):
        played, same_values = _play(db, rule, subject, trial.start, timeline)
        if same_values and not played.surprises():
            return timeline
    return trial.timeline


def _place(row: JournalRow) -> Place:
    return to_micros(row.at), row.seq or AFTER_EVENTS


def _real_values(rows: Sequence[JournalRow], sorts: Collection[str]) -> set[str]:
    return values_of((row.event for row in rows), set(sorts))


def _try(
    db: Database, rule: Rule, subject: Explanation, rows: Sequence[JournalRow], kept: set[str]
) -> _Trial:
    reads = fields_named(rule.program)
    # Ages rounded down to the second keep every row on its side of each window's edge.
    end = to_micros(subject.row.at)
    ages = [(end - to_micros(row.at)) // SECOND * SECOND for row in rows]
    length = -(-ages[0] // MINUTE) * MINUTE if rule.on == "tick" else ages[0]
    start = format_time(end - length) if "time_us" in reads else None
    events = with_aliases((_essentials(row, "id" in reads) for row in rows), kept)
    entries = [(length - age, each) for age, each in zip(ages, events, strict=True)]

    played, same_values = _play(db, rule, subject, start, entries)
    positions, first = played.timeline.entries, played.timeline.span.since
    last = max(positions)

    def id_in_history(place: Place) -> str:
        if place in positions:
            return str(rows[positions[place]].event["id"])
        return f"tick:{format_time(end - length + place[0] - first)}"

    marked = {place: entries[position] for place, position in positions.items()}
    for place in played.fires:
        at, entry = marked.get(place, (place[0] - first, {"type": "tick"}))
        marked[place] = at, entry | {"fires": True}
    key = key_at(db, rule, last)
    earlier = [place for place, fired_for in played.fires.items() if fired_for == key and place < last]
    return _Trial(
        start=start,
        timeline=[marked[place] for place in sorted(marked)],
        same_values=same_values,
        same_firing=(last in played.fires) == (subject.verdict == "fired"),
        earlier_fire=id_in_history(earlier[-1]) if earlier else None,
    )


def _play(
    db: Database, rule: Rule, subject: Explanation, start: str | None, timeline: Sequence[Timed]
) -> tuple[Played, bool]:
    """Play the case from its text, as `rules test` will. Also whether its last entry has history's values."""
    suite = read_suite(RuleText(path="", text=case_text("trial", start, timeline)), rule.on)
    stage = ScratchJournal(db, [suite])
    if suite.problems:
        raise RefusedError(f"this event cannot be written as a case: {suite.problems[0].message}")
    played = next(play(stage, rule, suite.cases))
    found = evaluate_at(db, rule.program, *max(played.timeline.entries))
    in_history = [each.value for each in subject.conditions], [each.value for each in subject.aggregates]
    return played, (found.conjuncts, found.aggregates) == in_history


def _essentials(row: JournalRow, with_id: bool) -> dict[str, Any]:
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
