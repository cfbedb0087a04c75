"""The value of each part of a rule at a row, from the evaluator's own SQL."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Any

from aggregates.schema import KIND_OF_TYPE, Kind, is_seen_by
from aggregates.windows import with_aggregates
from backtest.explain.results import ExpressionFailure, Place, subject_ids, subjects_at
from harness_policy.store.sql import Database, run
from policy_engine.cel.lower import failure_causes, lower
from policy_engine.cel.parser.tokens import tokens
from policy_engine.cel.program import Program
from policy_engine.cel.tree import Call, Node, children, walk
from policy_engine.evaluation.plan import Plan

Selector = dict[str, str | bool | None]


@dataclass(frozen=True)
class Evaluation:
    """Any value is None where it is an error. Lists are in source order."""

    matched: bool | None
    conjuncts: list[bool | None]
    failures: list[ExpressionFailure | None]
    """For each conjunct, where its error arose."""
    aggregates: list[bool | int | None]
    selectors: list[tuple[Selector, Selector]]
    """For each aggregate, its selector and its reset."""


def evaluate_at(db: Database, program: Program, time: int, seq: int) -> Evaluation:
    """The row must be of the program's kind. A tick's seq is `AFTER_EVENTS`."""
    return evaluate_at_each(db, program, [(time, seq)])[0]


def evaluate_at_each(db: Database, program: Program, places: Sequence[Place]) -> list[Evaluation]:
    """`evaluate_at` for each place, in one query."""
    plan, (subjects, span) = Plan.of(program), subjects_at(program.kind, places)
    suspects = failure_causes(program.root)
    suspects += [(call, "the total is too large") for call in program.aggregates if call.function == "sum"]
    selected = [
        f"{plan.guard} AND {plan.verdict}",
        *(lower(node, plan.values) for node in (*program.conjuncts, *program.aggregates)),
        *(
            " AND ".join(_spreads(conjunct, node, plan.values))
            for node, _ in suspects
            for conjunct in program.conjuncts
            if _holds(conjunct, node)
        ),
        *(term.value for window in plan.windows for term in (*window.selector, *window.reset)),
    ]
    query = (
        f"SELECT subject_id, {', '.join(selected)} FROM ({with_aggregates(subjects, plan.windows, span)}) e"
    )
    found = {
        subject_id: _evaluation(program, suspects, values)
        for subject_id, *values in run(db, query, plan.values).fetchall()
    }
    return [found[subject_id] for subject_id in subject_ids(program.kind, places)]


def wrong_kind(on: Kind, event: Mapping[str, Any]) -> str:
    """What the event is, if a rule on `on` is not evaluated at it; otherwise empty."""
    kind = KIND_OF_TYPE[event["type"]]
    return "" if is_seen_by(on, {**event, "kind": kind}) else f"this is a {kind}"


def source_of(program: Program, node: Node) -> str:
    """The node as its author wrote it, on one line and without comments."""
    return _one_line((program.source + program.added)[node.start : node.end])


@lru_cache(maxsize=1024)
def _one_line(source: str) -> str:
    text, end = "", 0
    for token in tokens(source):
        text += " " * (token.start > end) + token.text
        end = token.end
    return text


def _spreads(node: Node, suspect: Node, values: dict[str, object]) -> Iterator[str]:
    """SQL conditions under which `suspect` gives an error that nothing from `node` down absorbs."""
    if node is suspect:
        yield f"({lower(node, values)}) IS NULL"
        return
    inner = next(child for child in children(node) if _holds(child, suspect))
    match node:
        case Call(function="&&" | "||"):
            yield f"({lower(node, values)}) IS NULL"
        case Call(function="?:", arguments=(test, chosen, _)) if inner is not test:
            yield f"({lower(test, values)}) IS {inner is chosen}"
    yield from _spreads(inner, suspect, values)


def _holds(node: Node, part: Node) -> bool:
    return any(each is part for each in walk(node))


def _evaluation(program: Program, suspects: list[tuple[Node, str]], row: list[Any]) -> Evaluation:
    values = iter(row)
    matched = next(values)
    conjuncts = list(islice(values, len(program.conjuncts)))
    aggregates = list(islice(values, len(program.aggregates)))
    failed = [suspect for suspect in suspects if next(values)]
    selectors = [
        ({key: next(values) for key, _ in call.selector}, {key: next(values) for key, _ in call.reset})
        for call in program.aggregates
    ]
    failures = [
        _failure(program, conjunct, failed) if value is None else None
        for conjunct, value in zip(program.conjuncts, conjuncts, strict=True)
    ]
    return Evaluation(matched, conjuncts, failures, aggregates, selectors)


def _failure(program: Program, conjunct: Node, failed: list[tuple[Node, str]]) -> ExpressionFailure:
    inside = ((node, cause) for node, cause in failed if _holds(conjunct, node))
    node, cause = next(inside, (conjunct, "an evaluation error"))
    return ExpressionFailure(expression=source_of(program, node), cause=cause)
