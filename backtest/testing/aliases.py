"""Replacing the identifiers in captured events."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from fleet_memory.calls.call import NO_ONE_FOLDER
from policy_engine.cel import tree
from policy_engine.cel.program import Program

SORTS = {
    "id": "event",
    "harness": "harness",
    "harnesses": "harness",
    "run": "run",
    "runs": "run",
    "session": "session",
    "machine": "machine",
    "repo": "repo",
    "branch": "branch",
    "path": "path",
    "paths": "path",
    "changed_paths": "path",
    "written_tests": "path",
    "weakened_test": "path",
    "check_folder": "path",
    "checkout": "checkout",
    "digest": "digest",
    "failures": "digest",
    "failure_digest": "digest",
    "cause_digest": "digest",
    "from": "node",
    "to": "node",
    "subject": "node",
    "fact": "fact",
    "scope": "scope",
    "reason": "reason",
    "trigger": "trigger",
}
"""The fields that are replaced, each with the word that its aliases start with."""

_COLLISION_SCOPES = ("file", "branch")

Event = Mapping[str, Any]


def named_values(program: Program) -> set[str]:
    """The texts that the rule spells out."""
    return {
        node.value
        for node in tree.walk(program.root)
        if isinstance(node, tree.Literal) and isinstance(node.value, str)
    }


def values_of(events: Iterable[Event], sorts: Collection[str]) -> set[str]:
    return {
        each
        for event in events
        for key, value in event.items()
        if SORTS.get(key) in sorts
        for each in (value if isinstance(value, list) else [value])
    }


def with_aliases(events: Iterable[Event], kept: Collection[str]) -> list[dict[str, Any]]:
    """Equal values get one alias, also across fields, and different values never share one."""
    aliases = {value: value for value in ("", NO_ONE_FOLDER, *_COLLISION_SCOPES, *kept)}
    used: Counter[str] = Counter()

    def alias(sort: str, value: Any) -> Any:
        if isinstance(value, list):
            return [alias(sort, each) for each in value]
        while value not in aliases:
            used[sort] += 1
            if (candidate := f"{sort}-{used[sort]}") not in kept:
                aliases[value] = candidate
        return aliases[value]

    return [
        {key: alias(SORTS[key], value) if key in SORTS else value for key, value in event.items()}
        for event in events
    ]
