"""A rule's expression, split into the SQL that picks candidate rows and the SQL that decides them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from aggregates.journal import Span
from aggregates.schema import Kind, seen_by
from aggregates.windows import AFTER_EVENTS, Term, Window, with_aggregates, with_aggregates_at
from harness_policy.store.sql import columns
from harness_policy.times import MINUTE
from policy_engine.cel import tree
from policy_engine.cel.lower import lower
from policy_engine.cel.program import Program
from policy_engine.evaluation.thresholds import Variant

_NEVER_FAIL = frozenset(
    {"&&", "||", "!", "==", "!=", "<", "<=", ">", ">=", "in", "list", "startsWith", "endsWith", "contains"}
)


@dataclass(frozen=True)
class Plan:
    """The SQL that evaluates one rule, with the values that it binds."""

    program: Program
    guard: str
    """SQL that is false for rows that cannot match whatever their aggregates are."""
    verdict: str
    """SQL that decides a row which passed the guard. NULL is an evaluation error."""
    variants: tuple[str, ...]
    """The verdict of each variant of the rule. They share its guard and its aggregates."""
    reads: frozenset[str]
    """The columns of the row that `verdict` and `windows` read."""
    windows: tuple[Window, ...]
    values: dict[str, object]

    @classmethod
    def of(cls, program: Program, variants: Sequence[Variant] = ()) -> Self:
        values: dict[str, object] = {}
        guards, undecided = [], []
        for conjunct in program.conjuncts:
            if is_plain(conjunct):
                guards.append(lower(conjunct, values))
                continue
            undecided.append(conjunct)
            if not tree.has_aggregate(conjunct):
                # An error still counts as one unless a later conjunct is false, so the row stays in.
                guards.append(f"({lower(conjunct, values)}) IS NOT FALSE")
        return cls(
            program,
            guard=_all(guards),
            verdict=_all(lower(conjunct, values) for conjunct in undecided),
            variants=tuple(
                _all(lower(variant.of(conjunct), values) for conjunct in undecided) for variant in variants
            ),
            reads=frozenset().union(*map(tree.fields_read, undecided)),
            windows=tuple(
                Window(
                    call.function,
                    call.field,
                    terms_of(call.selector, values),
                    terms_of(call.reset, values),
                    call.window,
                )
                for call in program.aggregates
            ),
            values=values,
        )

    def candidates(self, span: Span, also: Iterable[str] = (), few: bool = False, source: str = "") -> str:
        """A query for the rows of `span` that pass the guard, with their aggregates and columns `also`.

        `few` says that `span` is one instant with few rows, which allows a quicker query to the same end.
        `source` takes the place of `rows_of`.
        """
        picked = columns(sorted({"time_us", "seq", *self.reads, *also}))
        source = source or rows_of(self.program.kind, span)
        subjects = f"SELECT subject_id, {picked} FROM ({source}) e WHERE {self.guard}"
        if few:
            return with_aggregates_at(subjects, self.windows, span.until)
        return with_aggregates(subjects, self.windows, span)


def rows_of(kind: Kind, span: Span) -> str:
    """A query for the rows that a rule on `kind` is evaluated at, as subjects."""
    if kind != "tick":
        return f"""SELECT seq AS subject_id, * FROM journal
                   WHERE {seen_by(kind)} AND time_us BETWEEN {span.since} AND {span.until}"""
    return f"""
        SELECT time_us AS subject_id, time_us, {AFTER_EVENTS} AS seq, 'tick' AS kind, 'tick' AS "type",
            'tick:' || strftime(make_timestamp(time_us), '%Y-%m-%dT%H:%M:%SZ') AS id
        FROM generate_series({next_tick(span.since)}, {span.until}, {MINUTE}) ticks(time_us)"""


def next_tick(time: int) -> int:
    """The first tick that comes after an event at `time`."""
    return -(-time // MINUTE) * MINUTE


def is_plain(node: tree.Node) -> bool:
    """Whether `node` reads only the row and can give no error."""
    return all(
        isinstance(part, tree.Literal | tree.Field | tree.Now)
        or (isinstance(part, tree.Call) and part.function in _NEVER_FAIL)
        for part in tree.walk(node)
    )


def _all(conditions: Iterable[str]) -> str:
    return " AND ".join(f"({condition})" for condition in conditions) or "true"


def terms_of(selector: tree.Selector, values: dict[str, object]) -> tuple[Term, ...]:
    """Adds what the terms bind to `values`."""
    return tuple(
        Term(key, repr(node.value), True)
        if key == "kind" and isinstance(node, tree.Literal)
        else Term(key, lower(node, values), isinstance(node, tree.Literal))
        for key, node in selector
    )
