"""Running rules' tests: playing their cases through the evaluator on a scratch journal."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from aggregates.admission import append_history, clear_scratch_journal, last_seq
from aggregates.journal import Span, rows_by_seq
from aggregates.windows import AFTER_EVENTS
from backtest.explain.conditions import Evaluation, evaluate_at_each, source_of, wrong_kind
from backtest.explain.results import Place, Verdict
from backtest.testing.cases import Case, CaseEntry, Suite, read_suite
from backtest.testing.files import RuleAndTests, tests_file_of
from backtest.testing.results import CaseResult, Mismatch, PartValue, RuleResult, SuiteReport
from fleet_memory.ingest.native.check import NativeLines
from harness_policy.store.database import scratch_store
from harness_policy.store.sql import Database
from harness_policy.times import DAY, format_duration, format_time, to_micros
from policy_engine.cel.tree import fields_read
from policy_engine.evaluation.matches import key_fields, target_key
from policy_engine.evaluation.replay import replay
from policy_engine.rules.load import load_rule
from policy_engine.rules.rule import Rule


@dataclass(frozen=True)
class PlacedCase:
    """A case, as it lies in the journal."""

    case: Case
    span: Span
    entries: dict[Place, int]
    """For each event and listed tick, its position in the case's `events`."""


class ScratchJournal:
    """A scratch journal on which test cases are laid out."""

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

    def lay_out(self, starts: Sequence[tuple[Case, int]]) -> list[PlacedCase]:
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
            timelines.append(PlacedCase(case, Span(start, start + case.length), entries))
        clear_scratch_journal(self.db)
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


def _line(case: Case, entry: CaseEntry) -> str:
    native = case.fields_of(entry) | {"at": format_time(to_micros(case.start) + entry.at)}
    return json.dumps(native)


_APART = 8 * DAY
"""Longer than any window or cooldown."""


@dataclass(frozen=True)
class Played:
    """What a rule did in one case."""

    db: Database
    rule: Rule
    timeline: PlacedCase
    fires: dict[Place, str]
    """With their keys, in journal order."""
    eval_errors: int
    """Of all the cases that shared its replay, given with the first of them."""

    def surprises(self) -> list[Place]:
        events = self.timeline.case.events
        expected = {place for place, position in self.timeline.entries.items() if events[position].fires}
        return sorted(expected ^ self.fires.keys())

    def mismatches(self, places: Sequence[Place], lines: Sequence[int]) -> list[Mismatch]:
        seen = [place for place in places if not wrong_kind(self.rule.on, self._event(place))]
        found = evaluate_at_each(self.db, self.rule.program, seen) if seen else []
        evaluations = dict(zip(seen, found, strict=True))
        return [
            self._mismatch(place, line, evaluations.get(place))
            for place, line in zip(places, lines, strict=True)
        ]

    def _event(self, place: Place) -> dict[str, str]:
        case, position = self.timeline.case, self.timeline.entries.get(place)
        return {"type": "tick"} if position is None else case.fields_of(case.events[position])

    def _mismatch(self, place: Place, line: int, evaluation: Evaluation | None) -> Mismatch:
        program = self.rule.program
        actual, why = self._verdict(place, evaluation)
        mismatch = Mismatch(
            line=line,
            at=self._since_start(place),
            event=self._event(place),
            expected="no_fire" if place in self.fires else "fire",
            actual=actual,
            why=why,
        )
        if evaluation:
            mismatch.conditions = [
                PartValue(expression=source_of(program, node), value=value)
                for node, value in zip(program.conjuncts, evaluation.conjuncts, strict=True)
            ]
            mismatch.aggregates = [
                PartValue(expression=source_of(program, node), value=value)
                for node, value in zip(program.aggregates, evaluation.aggregates, strict=True)
            ]
        return mismatch

    def _verdict(self, place: Place, evaluation: Evaluation | None) -> tuple[Verdict, str]:
        rule = self.rule
        if evaluation is None:
            return "wrong_kind", f"the rule is on {rule.on}, and {wrong_kind(rule.on, self._event(place))}"
        if place in self.fires:
            return "fired", "every condition held"
        if evaluation.matched:
            key = key_at(self.db, rule, place)
            earlier = max(fire for fire, fired_on in self.fires.items() if fired_on == key and fire < place)
            cooldown = format_duration(rule.cooldown)
            return "suppressed", (
                f"it matched, but the {cooldown} cooldown of the fire at {self._since_start(earlier)} "
                "suppressed it"
            )
        if evaluation.matched is None:
            failure = next(filter(None, evaluation.failures))
            return "error", f"{failure.expression} gave an error: {failure.cause}"
        false = rule.program.conjuncts[evaluation.conjuncts.index(False)]
        return "no_match", f"{source_of(rule.program, false)} was false"

    def _since_start(self, place: Place) -> str:
        return format_duration(place[0] - self.timeline.span.since)


def play(stage: ScratchJournal, rule: Rule, cases: Sequence[Case]) -> Iterator[Played]:
    """Each case's outcome, in order. Use one before taking the next: the journal changes between them."""
    for starts in _sittings(rule, cases):
        timelines = stage.lay_out(starts)
        tally = replay(stage.db, rule, [Span(timelines[0].span.since, timelines[-1].span.until)])
        for number, timeline in enumerate(timelines):
            since, until = timeline.span.since, timeline.span.until
            fires = {match[:2]: key for match, key in tally.fires if since <= match[0] <= until}
            yield Played(stage.db, rule, timeline, fires, 0 if number else tally.errors)


def key_at(db: Database, rule: Rule, place: Place) -> str:
    """The key that a fire at `place` would have."""
    names, seq = key_fields(rule.target, rule.on), place[1]
    return target_key(
        rule.target, rows_by_seq(db, [seq], names)[seq] if names and seq != AFTER_EVENTS else {}
    )


def _reads_clock(rule: Rule) -> bool:
    return rule.on == "tick" or "time_us" in fields_read(rule.program.root)


def _sittings(rule: Rule, cases: Sequence[Case]) -> list[list[tuple[Case, int]]]:
    """Groups of cases that share one replay, with their starts.

    A rule that cannot tell the time sees no difference when its cases follow each other, far apart.
    """
    if _reads_clock(rule):
        return [[(case, to_micros(case.start))] for case in cases]
    starts, start = [], _APART
    for case in cases:
        starts.append((case, start))
        start += case.length + _APART
    return [starts]


_MISMATCHES_SHOWN = 3


def run_tests(pairs: Sequence[RuleAndTests]) -> SuiteReport:
    """A result for each pair, in order. It reads no file and no store, and a fault in a text never raises."""
    results, runnable = [], []
    for pair in pairs:
        file = load_rule(pair.rule.under(None))  # Cases are written for the file, wherever it is used.
        result = RuleResult(
            rule=file.name,
            path=pair.rule.path,
            tests_path=pair.tests.path if pair.tests else str(tests_file_of(Path(pair.rule.path))),
            status="untested" if file.rule and not pair.tests else "error",
            rule_errors=list(file.errors),
        )
        results.append(result)
        if file.rule and pair.tests:
            suite = read_suite(pair.tests, file.rule.on)
            result.test_errors = suite.problems
            if not suite.problems:
                runnable.append((result, file.rule, suite))
    if runnable:
        with scratch_store() as db:
            stage = ScratchJournal(db, [suite for *_, suite in runnable])
            for result, rule, suite in runnable:
                _fill(result, stage, rule, suite)
    return SuiteReport(ok={result.status for result in results} - {"untested"} == {"passed"}, rules=results)


def _fill(result: RuleResult, stage: ScratchJournal, rule: Rule, suite: Suite) -> None:
    result.test_errors = suite.problems
    if suite.problems:
        return
    result.test_warnings = suite.warnings()
    for number, played in enumerate(play(stage, rule, suite.cases)):
        result.cases.append(_case_result(played, suite, number))
        result.eval_errors += played.eval_errors
    result.status = "passed" if all(case.ok for case in result.cases) else "failed"


def _case_result(played: Played, suite: Suite, number: int) -> CaseResult:
    surprises, entries = played.surprises(), played.timeline.entries
    shown, line = surprises[:_MISMATCHES_SHOWN], suite.line("case", number)
    lines = [
        suite.line("case", number, "events", entries[place]) if place in entries else line for place in shown
    ]
    return CaseResult(
        name=played.timeline.case.name,
        line=line,
        ok=not surprises,
        total_mismatches=len(surprises),
        mismatches=played.mismatches(shown, lines),
    )
