"""What a rule saw at each of some rows: the row, the conditions' values, and the aggregates' rows."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from aggregates.command_text import text_access
from aggregates.details import FireDetails
from aggregates.journal import rows_by_seq
from aggregates.schema import FIELDS, TEXT_FIELDS, TYPES, fields_of_type
from aggregates.windows import AFTER_EVENTS, counted_seqs
from backtest.explain.conditions import Evaluation, evaluate_at_each, source_of
from backtest.explain.details import counts_failures, describe
from backtest.explain.results import AggregateReading, Condition, JournalRow, Place, subject_ids, subjects_at
from harness_policy.store.sql import Database, run
from harness_policy.times import format_duration, format_time, to_datetime
from policy_engine.cel import tree
from policy_engine.cel.program import Program
from policy_engine.evaluation.plan import Plan

_ROWS_FOR_CHECKS = 50


@dataclass(frozen=True)
class CountedRows:
    """Empty where a selector's value is an error."""

    total: int = 0
    seqs: list[int] = field(default_factory=list)
    """In journal order. Under a limit, the latest of the `total`."""
    reset_seq: int | None = None
    """The latest row in the window that matches the reset."""
    expired_seq: int | None = None
    """The latest row that a window of twice the length would have counted as well."""

    def latest(self, most: int) -> Self:
        return replace(self, seqs=self.seqs[max(len(self.seqs) - most, 0) :])


def counted_at_each(
    db: Database,
    program: Program,
    places: Sequence[Place],
    most: int | None,
    only: Collection[int] | None = None,
) -> list[list[CountedRows]]:
    """For each place, which must be of the program's kind, what each aggregate counted there.

    With `only`, the aggregates at other positions are given as empty.
    """
    plan, (subjects, span) = Plan.of(program), subjects_at(program.kind, places)
    found = [
        {
            subject_id: CountedRows(*rest)
            for subject_id, *rest in run(
                db, counted_seqs(subjects, window, span, most), plan.values
            ).fetchall()
        }
        if only is None or index in only
        else {}
        for index, window in enumerate(plan.windows)
    ]
    return [
        [by_subject.get(subject_id, CountedRows()) for by_subject in found]
        for subject_id in subject_ids(program.kind, places)
    ]


@dataclass(frozen=True)
class Evidence:
    """What a rule saw at one row."""

    row: JournalRow
    matched: bool | None
    conditions: list[Condition]
    aggregates: list[AggregateReading]
    details: FireDetails | None = None


def gather(db: Database, program: Program, places: Sequence[Place], most_rows: int) -> list[Evidence]:
    """The number of queries does not depend on the number of places."""
    evaluations = evaluate_at_each(db, program, places)
    # A failing check may lie before the rows that are listed. Many places share the cost of looking further.
    counts = counted_at_each(db, program, places, max(most_rows, _ROWS_FOR_CHECKS // len(places)))
    seqs = {
        seq
        for counted in counts
        for each in counted
        for seq in (*each.seqs, each.reset_seq, each.expired_seq)
        if seq
    }
    rows = _stored_rows(db, seqs | {seq for _, seq in places if seq != AFTER_EVENTS})
    found = []
    for (time, seq), evaluation, counted in zip(places, evaluations, counts, strict=True):
        row = _tick_row(time) if seq == AFTER_EVENTS else rows[seq]
        aggregates = [
            _reading(program, call, time, evaluation, counted[call.index].latest(most_rows), rows)
            for call in program.aggregates
        ]
        conditions = _conditions(program, evaluation, row, time)
        if program.text_fields and text_access(db) != "shown":
            _leave_out_text(program, conditions, aggregates)
        found.append(Evidence(row, evaluation.matched, conditions, aggregates))
    indexes = [call.index for call in program.aggregates if counts_failures(call)]
    failures = [[[rows[seq] for seq in counted[index].seqs] for index in indexes] for counted in counts]
    details = describe(db, program, calls_behind(db, [each.row for each in found]), failures)
    return [replace(each, details=its) for each, its in zip(found, details, strict=True)]


def details_by_id(
    db: Database, program: Program | None, event_ids: Collection[str], filled: Collection[int]
) -> dict[str, FireDetails]:
    """For fires of one rule, with no evaluation. A tick has none, nor has an event that was pruned.

    `filled` has the positions of the aggregates that counted anything. The others cost no query.
    """
    query = """SELECT time_us, seq FROM journal
               WHERE id_hash IN (SELECT md5_number_lower(unnest(?::JSON::VARCHAR[])))"""
    places: list[Place] = db.execute(query, [json.dumps(list(event_ids))]).fetchall()
    if not places:
        return {}
    counts: list[list[CountedRows]] = [[] for _ in places]
    if program and (
        indexes := {call.index for call in program.aggregates if counts_failures(call)} & {*filled}
    ):
        counts = counted_at_each(db, program, places, _ROWS_FOR_CHECKS, indexes)
    seqs = {seq for counted in counts for each in counted for seq in each.seqs}
    rows = _stored_rows(db, seqs | {seq for _, seq in places})
    own = [rows[seq] for _, seq in places]
    failures = [[[rows[seq] for seq in each.seqs] for each in counted] for counted in counts]
    details = describe(db, program, calls_behind(db, own), failures)
    return {row.event["id"]: its for row, its in zip(own, details, strict=True)}


def calls_behind(db: Database, rows: Sequence[JournalRow]) -> list[JournalRow]:
    """Each row, or for an edge or a collision the call of its run that brought it about."""
    derived = [row.seq for row in rows if row.event["type"] in TYPES["graph_event"]]
    query = """SELECT own.seq, arg_max(made.seq, (list_contains(made.paths, own.path), made.seq))
               FROM journal own JOIN journal made ON made.run = own.run AND made.at_us = own.at_us
               WHERE own.seq IN (SELECT unnest(?::JSON::BIGINT[])) AND made.type = 'tool' GROUP BY own.seq"""
    causes = dict(db.execute(query, [json.dumps(derived)]).fetchall()) if derived else {}
    calls = _stored_rows(db, causes.values()) if causes else {}
    return [calls[causes[row.seq]] if row.seq in causes else row for row in rows]


def _leave_out_text(program: Program, conditions: list[Condition], readings: list[AggregateReading]) -> None:
    """The rows come without it, but a selector's value may be made from it."""
    for condition in conditions:
        for name in TEXT_FIELDS:
            condition.reads.pop(f"event.{name}", None)
    for call, reading in zip(program.aggregates, readings, strict=True):
        for terms, values in ((call.selector, reading.selector), (call.reset, reading.reset)):
            values.update(
                (key, "<left out>") for key, node in terms if tree.fields_read(node) & {*TEXT_FIELDS}
            )


def row_at(db: Database, time: int, seq: int) -> JournalRow:
    return _tick_row(time) if seq == AFTER_EVENTS else _stored_rows(db, [seq])[seq]


def _tick_row(time: int) -> JournalRow:
    at = format_time(time)
    return JournalRow(seq=0, at=to_datetime(time), event={"at": at, "id": f"tick:{at}", "type": "tick"})


def _stored_rows(db: Database, seqs: Collection[int]) -> dict[int, JournalRow]:
    rows = {}
    for seq, stored in rows_by_seq(db, seqs, ("time_us", "at_us", *FIELDS)).items():
        event = {name: stored[name] for name in fields_of_type(stored["type"]) if stored[name]}
        del event["kind"]
        at = format_time(stored["at_us"])
        rows[seq] = JournalRow(seq=seq, at=to_datetime(stored["time_us"]), event={"at": at, **event})
    return rows


def _conditions(program: Program, evaluation: Evaluation, row: JournalRow, time: int) -> list[Condition]:
    event = row.event | {"kind": program.kind}
    return [
        Condition(
            expression=source_of(program, conjunct),
            value=value,
            error=failure,
            reads=_reads(conjunct, event, time),
            aggregates=[node.index for node in tree.walk(conjunct) if isinstance(node, tree.Aggregate)],
        )
        for conjunct, value, failure in zip(
            program.conjuncts, evaluation.conjuncts, evaluation.failures, strict=True
        )
    ]


def _reads(node: tree.Node, event: Mapping[str, Any], time: int) -> dict[str, Any]:
    match node:
        case tree.Field():
            return {f"event.{node.name}": event.get(node.name, FIELDS[node.name].empty)}
        case tree.Now():
            return {"now": format_time(time)}
        case tree.Aggregate():
            return {}
    return {
        name: value for child in tree.children(node) for name, value in _reads(child, event, time).items()
    }


def _reading(
    program: Program,
    call: tree.Aggregate,
    time: int,
    evaluation: Evaluation,
    counted: CountedRows,
    rows: Mapping[int, JournalRow],
) -> AggregateReading:
    selector, reset = evaluation.selectors[call.index]
    return AggregateReading(
        call=source_of(program, call),
        function=call.function,
        field=call.field,
        value=evaluation.aggregates[call.index],
        window=format_duration(call.window),
        after=to_datetime(time - call.window),
        selector=selector,
        reset=reset,
        total_rows=counted.total,
        rows=[rows[seq] for seq in counted.seqs],
        reset_row=rows[counted.reset_seq] if counted.reset_seq else None,
        expired_row=rows[counted.expired_seq] if counted.expired_seq else None,
    )
