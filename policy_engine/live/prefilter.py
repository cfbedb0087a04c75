"""An optimisation: ruling out, without a query, live rows at which a rule is certainly false.

A query costs milliseconds, and a fleet sends hundreds of rows a second past dozens of rules. A prefilter
never finds a match: whatever it cannot rule out goes to the one evaluator.
"""

import operator
import shlex
from collections import ChainMap, Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from itertools import product
from typing import Any

import re2

from aggregates.schema import ENTRY_KEYS, REPO_PATTERN, is_seen_by
from aggregates.windows import Window, upper_bounds_query
from harness_policy.store.sql import Database, run, scalar
from policy_engine.cel import tree
from policy_engine.cel.invokes import patterns_of
from policy_engine.cel.program import Program
from policy_engine.evaluation.bounds import bound_of
from policy_engine.evaluation.plan import terms_of

Row = Mapping[str, Any]
Key = tuple[object, ...]


class UpperBound:
    """For each key, the aggregate's value at the last count plus all that was selected since.

    Nothing leaves it by age, so the true value is never higher. Only a reset that is certain lowers it.
    """

    def __init__(self, call: tree.Aggregate) -> None:
        """Every value of the selector must be a literal or a field of the event."""
        self._call = call
        self._selector = _Selector(call.selector)
        reset = _Selector(call.reset)
        self._reset = reset if reset.is_plain and call.reset and reset.keys == self._selector.keys else None
        self._totals: Counter[Key] = Counter()
        self._added: defaultdict[Key, set[object]] = defaultdict(set)
        """For `distinct`, the values that have raised a total since the last count."""
        self._wiped: dict[Key, int] = {}
        """What the latest rows' resets took away. It stays in the totals while those rows are filtered."""
        self._latest = 0
        """No row in the totals has a later time. History can be dated ahead of the clock."""
        self.counted_at = 0

    @staticmethod
    def suits(call: tree.Aggregate) -> bool:
        return _Selector(call.selector).is_plain

    def count(self, db: Database, now: int) -> None:
        """Start afresh from the journal."""
        call, values = self._call, dict[str, object]()
        selector = terms_of(self._selector.terms, values)
        reset = terms_of(self._reset.terms if self._reset else (), values)
        query = upper_bounds_query(Window(call.function, call.field, selector, reset, call.window), now)
        self._totals = Counter({tuple(key): total or 0 for *key, total in run(db, query, values).fetchall()})
        if reset:
            self._latest = scalar(db, f"SELECT coalesce(max(time_us), 0) FROM journal WHERE time_us > {now}")
        self._added.clear()
        self._wiped.clear()
        self.counted_at = now

    def add(self, rows: Iterable[Row]) -> None:
        """Take in new rows, in the order of their seqs. It then holds at each of them that is live."""
        while self._wiped:
            key, amount = self._wiped.popitem()
            self._totals[key] -= amount
        for row in rows:
            for key in self._selector.keys_of(row):
                self._totals[key] += self._amount(row, key)
                self._latest = max(self._latest, row["time_us"])
            if self._reset and row["live"] and row["time_us"] >= self._latest:
                for key in self._reset.keys_of(row):
                    self._wiped[key] = self._totals[key]

    def rests_on(self, row: Row) -> bool:
        """Whether it must be counted again when `row` is taken out of the journal."""
        return self._reset is not None and any(True for _ in self._reset.keys_of(row))

    def at(self, row: Row) -> int:
        return self._totals[tuple([row[name] for _, name in self._selector.keys])]

    def _amount(self, row: Row, key: Key) -> int:
        field = self._call.field
        if field and self._call.function == "sum":
            return int(max(row[field], 0))
        if field and self._call.function == "distinct":
            new = set(_entries(row, field)) - self._added[key]
            self._added[key] |= new
            return len(new)
        return 1


class _Selector:
    def __init__(self, terms: tree.Selector) -> None:
        self.terms = tuple(sorted(terms, key=lambda term: term[0]))
        self._literals: list[tuple[str, Any]] = [
            (key, node.value) for key, node in self.terms if isinstance(node, tree.Literal)
        ]
        self.keys = [(key, node.name) for key, node in self.terms if isinstance(node, tree.Field)]
        self.is_plain = len(self._literals) + len(self.keys) == len(terms)
        pattern = dict(self._literals).get(REPO_PATTERN)
        self._is_in_scope = _matcher("matches", pattern) if pattern else None
        self._kind = dict(self._literals).get("kind")
        self._entries = [(ENTRY_KEYS[key], value) for key, value in self._literals if key in ENTRY_KEYS]
        self._equal = [term for term in self._literals if term[0] not in (REPO_PATTERN, "kind", *ENTRY_KEYS)]

    def keys_of(self, row: Row) -> Iterable[Key]:
        """The keys for which `row` is selected."""
        for name, value in self._equal:
            if row[name] != value:
                return ()
        for name, value in self._entries:
            if value not in row[name]:
                return ()
        if self._kind and not is_seen_by(self._kind, row):
            return ()
        if self._is_in_scope and not self._is_in_scope(row["repo"]):
            return ()
        return product(*[_entries(row, key) for key, _ in self.keys])


def _entries(row: Row, key: str) -> list[object]:
    return row[ENTRY_KEYS[key]] if key in ENTRY_KEYS else [row[key]]


PartialValue = Callable[[Row], Any]
"""Gives a node's exact value at a row, or None where it cannot tell."""

_EXACT_TYPES = (tree.STRING, tree.BOOL, tree.INT, tree.list_of(tree.STRING))
_FUNCTIONS: dict[str, Callable[..., object]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "!": operator.not_,
    "in": lambda entry, entries: entry in entries,
    "list": lambda *entries: list(entries),
    "contains": operator.contains,
    "startsWith": str.startswith,
    "endsWith": str.endswith,
    "size": len,
}


class Prefilter:
    """Says in Python, for one rule, whether a row can match at all."""

    def __init__(self, program: Program, *, with_bounds: bool = True) -> None:
        self._with_bounds = with_bounds
        self.upper_bounds: list[UpperBound] = []
        """The caller keeps these up to date with every row of the journal."""
        self._value = _unknown if program.kind == "tick" else self._compile(program.root)

    def passes(self, row: Row) -> bool:
        return self._value(row) is not False

    def _compile(self, node: tree.Node) -> PartialValue:
        if node.type not in _EXACT_TYPES:
            return _unknown
        if bound := bound_of(node):
            return self._reaches(bound.call, bound.least)
        match node:
            case tree.Literal(value=value):
                return lambda row: value
            case tree.Field(name=name):
                return operator.itemgetter(name)
            case tree.Variable(level=level):
                return operator.itemgetter(f"_v{level}")
            case tree.Comprehension(macro="exists" | "all", predicate=tree.Node() as predicate):
                over, body = self._compile(node.over), self._compile(predicate)
                return _quantified(node.macro == "exists", f"_v{node.level}", over, body)
            case tree.Call(
                function="matches" | "invokes", arguments=(subject, tree.Literal(value=str(text)))
            ):
                return _strict(_matcher(node.function, text), [self._compile(subject)])
            case tree.Call(function="&&" | "||"):
                return _absorbing(node.function == "||", [*map(self._compile, node.arguments)])
            case tree.Call() if node.function in _FUNCTIONS:
                return _strict(_FUNCTIONS[node.function], [*map(self._compile, node.arguments)])
        return _unknown

    def _reaches(self, call: tree.Aggregate, least: int) -> PartialValue:
        if not (self._with_bounds and UpperBound.suits(call)):
            return _unknown
        self.upper_bounds.append(upper := UpperBound(call))
        return lambda row: False if upper.at(row) < least else None


def _unknown(row: Row) -> None:
    return None


def _absorbing(decisive: bool, operands: list[PartialValue]) -> PartialValue:
    def partial_value(row: Row) -> bool | None:
        result: bool | None = not decisive
        for operand in operands:
            if (value := operand(row)) == decisive:
                return decisive
            if value is None:
                result = None
        return result

    return partial_value


def _quantified(decisive: bool, variable: str, over: PartialValue, body: PartialValue) -> PartialValue:
    def partial_value(row: Row) -> bool | None:
        if (entries := over(row)) is None:
            return None
        values = {body(ChainMap({variable: entry}, row)) for entry in entries}  # type: ignore[arg-type]
        return decisive if decisive in values else None if None in values else not decisive

    return partial_value


def _matcher(function: str, text: str) -> Callable[[Any], bool | None]:
    """By RE2, as in the query. A pattern that only DuckDB's version of it takes decides nothing."""
    options = re2.Options()
    options.log_errors, options.never_capture = False, True
    try:
        patterns = patterns_of(text) if function == "invokes" else (text,)
        searches = [re2.compile(pattern.encode(), options).search for pattern in patterns]
    except re2.error:
        return _unknown
    if function == "matches":
        return lambda subject: searches[0](subject.encode()) is not None
    program = shlex.split(text)[0].rpartition("/")[2]
    return lambda commands: any(
        program in command and all(search(command.encode()) for search in searches) for command in commands
    )


def _strict(function: Callable[..., object], arguments: list[PartialValue]) -> PartialValue:
    def partial_value(row: Row) -> object:
        values = [argument(row) for argument in arguments]
        return None if None in values else function(*values)

    return partial_value
