"""The typed tree of a rule's expression, which everything after the type checker works on."""

from collections.abc import Iterator
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Type:
    """A CEL type. A list's or a map's has those of its entries as parameters."""

    name: str
    parameters: tuple["Type", ...] = ()
    """A list's entry type; a map's key and value types."""

    def __str__(self) -> str:
        return f"{self.name}({', '.join(map(str, self.parameters))})" if self.parameters else self.name


BOOL = Type("bool")
INT = Type("int")
UINT = Type("uint")
DOUBLE = Type("double")
STRING = Type("string")
BYTES = Type("bytes")
NULL = Type("null")
TIMESTAMP = Type("timestamp")
DURATION = Type("duration")
NOTHING = Type("nothing")
"""The entry type of `[]` and `{}`, which fits wherever another type is wanted."""

Value = bool | int | float | str | bytes | None


def list_of(entry: Type) -> Type:
    return Type("list", (entry,))


def map_of(key: Type, value: Type) -> Type:
    return Type("map", (key, value))


@dataclass(frozen=True)
class Node:
    """A part of a typed expression, at `source[start:end]`. Nodes that differ only in position are equal."""

    start: int = field(compare=False)
    end: int = field(compare=False)
    type: Type


@dataclass(frozen=True)
class Literal(Node):
    """Also `duration("1h")` and `timestamp("…")` of a literal, whose value is in microseconds."""

    value: Value
    shown_as: str = field(default="", compare=False, kw_only=True)
    """The field that was written here, if rules of this kind always read `value` in it."""


@dataclass(frozen=True)
class Field(Node):
    """`event.<name>`."""

    name: str


@dataclass(frozen=True)
class Now(Node):
    """`now`: the journal time of the evaluated event."""


@dataclass(frozen=True)
class Variable(Node):
    """The variable of an enclosing comprehension. The outermost one has level 0."""

    level: int


@dataclass(frozen=True)
class Call(Node):
    """A function or operator; a method's receiver is its first argument.

    Operators go by their sign, with "neg" for unary minus, "?:", "[]" for indexing, and "list" and "map"
    (keys and values in turn) for literals. A chain of "&&" or "||" is one call.
    """

    function: str
    arguments: tuple[Node, ...]


@dataclass(frozen=True)
class Comprehension(Node):
    """`map` has a transform, and may have a predicate; the other macros have only a predicate."""

    macro: str
    level: int
    over: Node
    predicate: Node | None
    transform: Node | None


Selector = tuple[tuple[str, Node], ...]


@dataclass(frozen=True)
class Aggregate(Node):
    """A call such as `count`, whose `window` is in microseconds.

    Its selectors are sorted by key, and have a literal `kind`.
    """

    index: int
    function: str
    field: str | None
    selector: Selector
    reset: Selector
    window: int


def children(node: Node) -> tuple[Node, ...]:
    match node:
        case Call():
            return node.arguments
        case Comprehension():
            return tuple(part for part in (node.over, node.predicate, node.transform) if part)
        case Aggregate():
            return tuple(value for _, value in (*node.selector, *node.reset))
    return ()


def walk(node: Node) -> Iterator[Node]:
    """`node` and everything below it, parents first."""
    waiting = [node]
    while waiting:
        yield (node := waiting.pop())
        waiting.extend(reversed(children(node)))


def fields_read(node: Node) -> frozenset[str]:
    """The journal columns that `node` reads from the evaluated row."""
    return frozenset(
        part.name if isinstance(part, Field) else "time_us"
        for part in walk(node)
        if isinstance(part, Field | Now)
    )


def has_aggregate(node: Node) -> bool:
    return any(isinstance(part, Aggregate) for part in walk(node))


def operands(node: Node, operator: str) -> tuple[Node, ...]:
    """The operands of a chain of `operator`; any other node is a chain of one."""
    return node.arguments if isinstance(node, Call) and node.function == operator else (node,)


def common_type(one: Type, other: Type) -> Type | None:
    """The type that both have, once the entry types of empty lists and maps are filled in."""
    if NOTHING in (one, other):
        return other if one == NOTHING else one
    if one.name != other.name:
        return None
    parameters = tuple(filter(None, map(common_type, one.parameters, other.parameters)))
    return Type(one.name, parameters) if len(parameters) == len(one.parameters) else None
