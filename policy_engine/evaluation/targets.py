"""The key that a fire acts on, and that its cooldown is kept for."""

import json
from collections.abc import Mapping
from typing import Literal

from aggregates.nodes import file_node, run_node
from aggregates.schema import Kind
from policy_engine.authority import Level
from policy_engine.rules.rule import Target

Scope = Target | Literal["run_of_harness", "run_of_project"]
"""What a cooldown is kept for."""

_BY_RUN: dict[Level, Scope] = {"stop": "run_of_harness", "hold": "run_of_project"}

_NODE_FIELDS = {
    "run_event": ("run",),
    "graph_event": ("repo", "path", "run"),
    "fact_event": ("subject", "run"),
}


def cooldown_scope(target: Target, level: Level) -> Scope:
    """`level` is the one that acts. A stop ends one run, so it must not excuse the harness's others.

    Nor may a hold, on a harness named `<adapter>/<project>`: unrelated projects can share that name, and a
    hold covers only its own.
    """
    return _BY_RUN.get(level, target) if target == "harness" else target


def key_fields(target: Scope, kind: Kind) -> tuple[str, ...]:
    """The fields that `target_key` needs of an event of `kind`."""
    if target == "fleet" or kind == "tick":
        return ()
    if target in _BY_RUN.values():
        return "harness", "run"
    return _NODE_FIELDS[kind] if target == "node" else (target,)


def target_of(scope: Scope, key: str) -> str:
    """The target's own key, given that of a cooldown."""
    return json.loads(key)[0] if key and scope in _BY_RUN.values() else key


def target_key(target: Scope, fields: Mapping[str, str]) -> str:
    """Empty where the event lacks the target."""
    if target in _BY_RUN.values():
        harness = fields.get("harness", "")
        by_run = target == "run_of_harness" or "/" in harness
        return json.dumps([harness, fields["run"] if by_run else ""]) if harness else ""
    if target == "fleet":
        return "fleet"
    if target != "node":
        return fields.get(target, "")
    if fields.get("path"):
        return file_node(fields["repo"], fields["path"])
    return fields.get("subject") or (run_node(fields["run"]) if fields.get("run") else "")
