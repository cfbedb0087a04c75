"""What a rule needs in order to match, and warnings about parts that never can."""

import re
from collections.abc import Iterable, Iterator

from aggregates.schema import ENTRY_KEYS, FIELDS, KIND_OF_TYPE, SHOWN_AS, TYPES, Kind, fields_of_type
from harness_policy.errors import did_you_mean
from policy_engine.cel.errors import ONE_OF, OTHER_TYPE, CelWarning, Doubt
from policy_engine.cel.tree import (
    Aggregate,
    Call,
    Comprehension,
    Field,
    Literal,
    Node,
    Selector,
    Variable,
    children,
    fields_read,
    has_aggregate,
    operands,
    walk,
)

Sort = dict[str, frozenset[str]]
"""A sort of event: for some string fields, the values of which it has one."""

_Compared = tuple[str, Literal, Kind]
"""A field, a text that it is compared with, and the kind of event that it is a field of."""

_EMPTY = {"string": '""', "int": "0", "bool": "false", "list": "[]"}
_KINDS: dict[object, Kind] = {kind: kind for kind in TYPES}
_PATH_FIELDS = ("path", "paths", "changed_paths")
_CALL_KEYS = {"flag", "action", "tool", "digest", "program", "path"}
_WRAPPER = re.compile(
    r"(?:sudo|doas|npx|bunx|uvx|xargs|timeout|nohup|(?:uv|poetry|pipx) run|(?:npm|pnpm|bundle) exec"
    r"|python3? -m|(?:ba|z)?sh -c|eval)(?!\S)"
)
_WHAT_A_CALL_DOES = {"tool", "programs", "commands", "args", "paths", "path", "flags"}
_HOW_A_CALL_ENDED = {"result", "is_error", "tokens", "cost_cents"}
_TOOLS = {
    name.lower(): name
    for name in (
        "Agent", "Bash", "Edit", "Glob", "Grep", "MultiEdit", "NotebookEdit", "Read", "Task", "TodoWrite",
        "WebFetch", "WebSearch", "Write",
    )
}  # fmt: skip


def needs(root: Node, kind: Kind) -> tuple[Sort, ...]:
    """Sorts of event without which there is no match; the first is that of the evaluated event."""
    sorts = [{**_required(root), "kind": frozenset({kind})}]
    for conjunct in operands(root, "&&"):
        if aggregate := _must_count(conjunct):
            sorts.append(_selected(aggregate.selector))
    return tuple(sort for index, sort in enumerate(sorts) if sort not in sorts[:index])


def warnings(root: Node, kind: Kind) -> tuple[CelWarning, ...]:
    found, compared = list(_guards(root, kind, {})), list(_comparisons(root, kind, ()))
    for node in walk(root):
        if isinstance(node, Aggregate):
            found.extend(_aggregate(node, kind))
            compared.extend(_selector_values(node))
        elif isinstance(node, Call) and node.function == "invokes":
            (literal,) = _strings(node.arguments[1])
            if wrapper := _WRAPPER.match(str(literal.value)):
                found.append(Doubt.WRAPPER.at(literal, found=wrapper[0]))
        elif isinstance(node, Call) and node.function in ("==", "!=", "in"):
            found.extend(_always_shown(node, kind))
    if kind == "run_event":
        found.extend(_unflagged_attempts(root))
    tools = {literal.value for field, literal, _ in compared if field == "tool"}
    for field, literal, of_kind in compared:
        found.extend(_value(field, literal, of_kind))
        # Other agents do have a "bash". A rule that gives both spellings knows that.
        if field == "tool" and (spelling := _TOOLS.get(str(literal.value).lower())) and spelling not in tools:
            found.append(Doubt.TOOL_CASE.at(literal, found=literal.value, spelling=spelling))
    return tuple(sorted(set(found), key=lambda finding: (finding.start, finding.message)))


def late_stops(root: Node, kind: Kind) -> Iterator[CelWarning]:
    """For a rule that stops: its alternatives that choose a call by what it does, but see only its end."""
    for branch in operands(root, "||") if kind == "run_event" else ():
        plain = [part for part in operands(branch, "&&") if not has_aggregate(part)]
        read, types = frozenset().union(*map(fields_read, plain)), _required(branch).get("type")
        sees_only_ends = types == frozenset({"tool"}) or (types is None and "flags" not in read)
        if sees_only_ends and read & _WHAT_A_CALL_DOES and not read & _HOW_A_CALL_ENDED:
            yield Doubt.STOPS_LATE.at(branch)


def _unflagged_attempts(root: Node) -> Iterator[CelWarning]:
    for branch in operands(root, "||"):
        flags = {text.value for name, text, _ in _comparisons(branch, "run_event", ()) if name == "flags"}
        tests_a_flag = "flags" in fields_read(branch) and flags != {"code-edit"}
        if _required(branch).get("type") == frozenset({"attempt"}) and not tests_a_flag:
            waiting = (part for part in operands(branch, "&&") if "type" in _required(part))
            yield Doubt.UNFLAGGED_ATTEMPT.at(next(waiting))


def _always_shown(comparison: Call, kind: Kind) -> Iterator[CelWarning]:
    for subject, other in (comparison.arguments, comparison.arguments[::-1]):
        texts = [literal.value for literal in _strings(other)]
        if isinstance(subject, Literal) and subject.shown_as and texts and subject.value not in texts:
            yield Doubt.ALWAYS_SHOWN.at(comparison, kind=kind, field=subject.shown_as, value=subject.value)


def _strings(node: Node) -> list[Literal]:
    """The string literal that `node` is, or those of a list of nothing else."""
    entries = operands(node, "list")
    found = [entry for entry in entries if isinstance(entry, Literal) and isinstance(entry.value, str)]
    return found if len(found) == len(entries) else []


def _required(node: Node) -> Sort:
    """What holds of the event wherever `node` is true."""
    match node:
        case Call(function="&&"):
            sort: Sort = {}
            for operand in node.arguments:
                sort = _both(sort, _required(operand))
            return sort
        case Call(function="||"):
            first, *rest = map(_required, node.arguments)
            shared = [name for name in first if all(name in other for other in rest)]
            return {name: first[name].union(*(other[name] for other in rest)) for name in shared}
        case (
            Call(function="==" | "in", arguments=(Field() as field, other))
            | Call(function="==", arguments=(other, Field() as field))
        ) if not field.type.parameters and (literals := _strings(other)):
            return {field.name: frozenset(str(literal.value) for literal in literals)}
    return {}


def _both(one: Sort, other: Sort) -> Sort:
    return {**one, **{name: values & one.get(name, values) for name, values in other.items()}}


def _selected(selector: Selector) -> Sort:
    """Keys that match a list's entries are left out, as a sort speaks of whole fields."""
    return {
        key: frozenset({value.value})
        for key, value in selector
        if isinstance(value, Literal) and isinstance(value.value, str) and key not in ENTRY_KEYS
    }


def _must_count(node: Node) -> Aggregate | None:
    """The aggregate, if `node` is false whenever that finds no row."""
    match node:
        case Aggregate():
            return node
        case Call(function=sign, arguments=(Aggregate() as aggregate, Literal(value=int(bound)))):
            holds_at_zero = {">": bound < 0, ">=": bound <= 0, "==": bound == 0, "!=": bound != 0}
        case Call(function=sign, arguments=(Literal(value=int(bound)), Aggregate() as aggregate)):
            holds_at_zero = {"<": bound < 0, "<=": bound <= 0, "==": bound == 0, "!=": bound != 0}
        case _:
            return None
    return None if holds_at_zero.get(sign, True) else aggregate


def _guards(node: Node, kind: Kind, known: Sort) -> Iterator[CelWarning]:
    """`known` is what the conditions around `node` require of the event."""
    if isinstance(node, Field):
        yield from _never_set(node, node.name, kind, known.get("type", ()))
    if isinstance(node, Call) and node.function == "&&":
        for operand in node.arguments:
            narrowed = _both(known, _required(operand))
            for name in narrowed:
                if known.get(name) and not narrowed[name]:
                    yield Doubt.CONTRADICTION.at(operand, field=f"event.{name}")
            known = narrowed
    for child in children(node):
        yield from _guards(child, kind, known)


def _never_set(node: Node, name: str, kind: Kind, guarded: Iterable[str]) -> Iterator[CelWarning]:
    types = sorted(set(guarded) & set(TYPES.get(kind, ())))
    field = name if name in FIELDS else ENTRY_KEYS[name]
    if types and not any(field in fields_of_type(event_type) for event_type in types):
        listed = " or ".join(f'"{event_type}"' for event_type in types)
        yield Doubt.NEVER_SET.at(node, types=listed, field=field, empty=_EMPTY[FIELDS[field].type])


def _aggregate(node: Aggregate, on: Kind) -> Iterator[CelWarning]:
    for selector in filter(None, (node.selector, node.reset)):
        sort = _selected(selector)
        kind, types = _KINDS[min(sort["kind"])], sort.get("type", ())
        if node.field and selector is node.selector:
            yield from _never_set(node, node.field, kind, types)
        for key, value in selector:
            yield from _never_set(value, key, kind, types)
        if on in SHOWN_AS and types == frozenset({"attempt"}) and "flag" not in dict(selector):
            yield Doubt.ONLY_FLAGGED.at(dict(selector)["type"])
    if node.function in ("count", "count_since") and _matches_a_call_twice(node.selector):
        yield (Doubt.CALLS_UNEVENLY if on == "call" else Doubt.COUNTED_TWICE).at(node)
    if node.field == "cost_cents" and "closed" in _selected(node.selector).get("type", ()):
        yield Doubt.CLOSED_COST.at(node)


def _matches_a_call_twice(selector: Selector) -> bool:
    """Whether it picks out calls by nothing but what an attempt and its tool event share."""
    values = dict(selector)
    if isinstance(is_error := values.get("is_error"), Literal) and not is_error.value:
        del values["is_error"]
    shared = {*fields_of_type("attempt"), *ENTRY_KEYS} - {"type", "id"}
    of_runs = _selected(selector)["kind"] == {"run_event"}
    return of_runs and values.keys() <= shared and not _CALL_KEYS.isdisjoint(values)


def _selector_values(node: Aggregate) -> Iterator[_Compared]:
    for selector in filter(None, (node.selector, node.reset)):
        kind = _KINDS[min(_selected(selector)["kind"])]
        for key, value in selector:
            yield from ((ENTRY_KEYS.get(key, key), literal, kind) for literal in _strings(value))


def _comparisons(node: Node, kind: Kind, variables: tuple[str | None, ...]) -> Iterator[_Compared]:
    """`variables` names the field over which each enclosing comprehension runs."""
    if isinstance(node, Call) and node.function in ("==", "!=", "in", "startsWith"):
        for subject, other in (node.arguments, node.arguments[::-1]):
            name = _field_name(subject, variables)
            if name and (node.function != "startsWith" or name in _PATH_FIELDS):
                yield from ((name, literal, kind) for literal in _strings(other))
    for position, child in enumerate(children(node)):
        bound = (_field_name(node.over, variables),) if isinstance(node, Comprehension) and position else ()
        yield from _comparisons(child, kind, variables + bound)


def _field_name(node: Node, variables: tuple[str | None, ...]) -> str | None:
    if isinstance(node, Variable):
        return variables[node.level]
    return node.name if isinstance(node, Field) else None


def _value(field: str, literal: Literal, kind: Kind) -> Iterator[CelWarning]:
    text = str(literal.value)
    known = {"type": tuple(TYPES.get(kind, ())), "kind": (kind,)}.get(field, FIELDS[field].values)
    if text.startswith("event.") and text.removeprefix("event.") in FIELDS:
        yield Doubt.QUOTED_FIELD.at(literal, found=text)
    elif known and text not in known and (text or field in ("type", "kind")):
        hint = did_you_mean(text, known) or ONE_OF.format(", ".join(known))
        if field == "type" and text in KIND_OF_TYPE:
            hint = OTHER_TYPE.format(kind, KIND_OF_TYPE[text])
        yield Doubt.UNKNOWN_VALUE.at(literal, found=text, field=field, hint=hint)
    if field in _PATH_FIELDS and text.startswith(("/", "~/", "./")):
        yield Doubt.ABSOLUTE_PATH.at(literal, found=text)
    if field in (*_PATH_FIELDS, "branch", "repo", "harness", "tool") and "*" in text:
        yield Doubt.GLOB.at(literal, found=text)
    if field == "programs" and (" -" in text or len(text.split()) > 2):
        yield Doubt.ARGUMENTS.at(literal, found=text)
