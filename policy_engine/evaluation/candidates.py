"""An optimisation for long spans: narrowing a rule's candidate rows in steps, in a temporary table.

`Plan.candidates` computes every aggregate for every row that passes the guard. Here the aggregates are
computed one at a time, and a row leaves as soon as the rule is false whatever the remaining ones are. An
aggregate that is not yet known is NULL, as an error is, and CEL gives false despite an error only where any
value would. So no row leaves that matches or gives an error, and `matches` decides the rest as ever.

Where the guard leaves many rows, a rough count first rules out those at which a threshold is out of reach.
"""

from collections.abc import Iterator, Sequence

from aggregates.journal import Span, cut
from aggregates.windows import may_reach, with_aggregates
from harness_policy.store.sql import Database, columns, scalar
from policy_engine.cel import tree
from policy_engine.cel.lower import lower
from policy_engine.evaluation.bounds import bound_of, loosest
from policy_engine.evaluation.plan import Plan, is_plain, rows_of
from policy_engine.evaluation.thresholds import Variant

ROWS_TO_NARROW = 4_000_000
"""A good size for a slice of the journal. Narrowing takes little memory, and each slice is planned anew."""
WORTH_RULING_OUT = 20_000
"""Fewer candidates than this do not pay for a pass that finds where a threshold can be reached."""
MOST_AT_ONCE = 1_000_000
"""Bounds the memory that a sort takes, and the matches in Python."""


class Narrowing:
    """The steps for one plan. `variants` are those that it was made with."""

    def __init__(self, plan: Plan, variants: Sequence[Variant]) -> None:
        self.plan, self.variants = plan, variants
        self.floors = dict(self._floors(plan.program.root))
        """For the leading aggregates, by index, the value below which their condition is false."""

    def candidates(self, db: Database, span: Span, also: Sequence[str]) -> Iterator[str]:
        """Queries like `Plan.candidates`, for parts of `span` in order. Each holds until the next is made."""
        plan, values = self.plan, dict(self.plan.values)
        unknown = "".join(
            f", NULL::{'BOOLEAN' if window.function == 'exists' else 'BIGINT'} AS a{index}"
            for index, window in enumerate(plan.windows)
        )
        picked = columns(sorted({"time_us", "seq", *plan.reads, *also}))

        def first_step(reach: Span | None) -> str:
            possible = self._possible(plan.program.root, values, reach)
            return f"""SELECT subject_id, {picked}{unknown} FROM ({rows_of(plan.program.kind, span)}) e
                       WHERE {plan.guard} AND {possible}"""

        limit = f" LIMIT {WORTH_RULING_OUT}" if self.floors else ""
        rows = _store(db, "candidates", first_step(None) + limit, values)
        if self.floors and rows == WORTH_RULING_OUT:
            rows = _store(db, "candidates", first_step(span), values)
        if rows:
            for part in cut(db, span, MOST_AT_ONCE) if rows > MOST_AT_ONCE else [span]:
                yield from self._with_aggregates(db, part)
        db.execute("DROP TABLE temp.main.candidates; DROP TABLE IF EXISTS temp.main.narrowed")

    def _with_aggregates(self, db: Database, span: Span) -> Iterator[str]:
        plan = self.plan
        left = f"FROM temp.main.candidates WHERE time_us BETWEEN {span.since} AND {span.until}"
        undecided = " OR ".join(f"({verdict}) IS NOT FALSE" for verdict in (plan.verdict, *plan.variants))
        order = sorted(range(len(plan.windows)), key=lambda index: index not in self.floors)
        for index in order:
            subjects = f"SELECT * EXCLUDE (a{index}) {left}"
            known = with_aggregates(subjects, [plan.windows[index]], span, first=index)
            if index == order[-1]:
                yield known
                return
            if not _store(db, "narrowed", f"FROM ({known}) e WHERE {undecided}", plan.values):
                return
            left = "FROM temp.main.narrowed"
        yield left

    def _floors(self, node: tree.Node) -> Iterator[tuple[int, int]]:
        """Of each alternative, and of only the first condition that has any: each costs a pass."""
        if isinstance(node, tree.Call) and node.function in ("&&", "||"):
            for part in node.arguments:
                floors = list(self._floors(part))
                yield from floors
                if floors and node.function == "&&":
                    return
        # An aggregate that may give an error has to be computed, since errors are counted.
        elif (bound := bound_of(node)) and all(map(is_plain, tree.children(bound.call))):
            least = loosest(node, self.variants)
            if least > 0:
                yield bound.call.index, least

    def _possible(self, node: tree.Node, values: dict[str, object], reach: Span | None) -> str:
        """SQL that is false only where `node` is. With `reach`, the span, it also goes by the floors."""
        if is_plain(node):
            return "true" if node in self.plan.program.conjuncts else lower(node, values)
        if isinstance(node, tree.Call) and node.function in ("&&", "||"):
            parts = (self._possible(part, values, reach) for part in node.arguments)
            return f"({(' AND ' if node.function == '&&' else ' OR ').join(parts)})"
        if reach and (bound := bound_of(node)) and (least := self.floors.get(bound.call.index)):
            return may_reach(self.plan.windows[bound.call.index], least, reach)
        return "true"


def _store(db: Database, table: str, query: str, values: dict[str, object]) -> int:
    """Returns the number of rows."""
    return int(scalar(db, f"CREATE OR REPLACE TEMP TABLE {table} AS {query}", values))
