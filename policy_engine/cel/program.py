"""Compiling a rule's expression: the one entry to the parser, the checker and the limits."""

from dataclasses import dataclass, field
from functools import lru_cache

from aggregates.schema import ENTRY_KEYS, REPO_PATTERN, TEXT_FIELDS, Kind
from policy_engine.cel import lint
from policy_engine.cel.checker.cost import checked_cost
from policy_engine.cel.checker.expressions import check
from policy_engine.cel.errors import CelWarning
from policy_engine.cel.lower import check_plannable
from policy_engine.cel.parser.syntax import parse
from policy_engine.cel.printing import normalised
from policy_engine.cel.tree import Aggregate, Node, fields_read, operands, walk


@dataclass(frozen=True)
class Program:
    """A checked expression, with what was worked out from it."""

    source: str
    kind: Kind
    root: Node
    normalised: str
    """The text to hash. It is the same in every release."""
    cost: int
    aggregates: tuple[Aggregate, ...]
    """In source order."""
    conjuncts: tuple[Node, ...]
    warnings: tuple[CelWarning, ...]
    needs: tuple[lint.Sort, ...] = field(hash=False)
    """Sorts of event without which there is no match. The first is the evaluated event's; each has "kind"."""
    added: str = ""
    """The text of nodes that the author did not write. Their positions go on from the end of `source`."""

    @property
    def text_fields(self) -> frozenset[str]:
        """The fields of command text that it reads."""
        return fields_read(self.root).intersection(TEXT_FIELDS)


@lru_cache(maxsize=256)  # Most calls to the service load the same rules again.
def compile_expression(source: str, kind: Kind) -> Program:
    """Raises `CelError`, and nothing else, for any text that is not a valid condition on events of `kind`."""
    root = check(parse(source), kind)
    cost = checked_cost(root)
    check_plannable(root)
    return Program(
        source=source,
        kind=kind,
        root=root,
        normalised=normalised(root),
        cost=cost,
        aggregates=tuple(node for node in walk(root) if isinstance(node, Aggregate)),
        conjuncts=operands(root, "&&"),
        warnings=lint.warnings(root, kind),
        needs=lint.needs(root, kind),
    )


def fields_named(program: Program) -> set[str]:
    """The fields that the rule reads, of the evaluated event or of counted ones."""
    keys = {key for call in program.aggregates for key, _ in (*call.selector, *call.reset)}
    keys |= {call.field for call in program.aggregates if call.field}
    columns = ENTRY_KEYS | {REPO_PATTERN: "repo"}
    return {columns.get(key, key) for key in keys} | fields_read(program.root)
