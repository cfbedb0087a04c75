"""The key that a fire acts on, and that its cooldown is kept for."""

from collections.abc import Mapping

from aggregates.nodes import file_node, run_node
from aggregates.schema import Kind
from policy_engine.rules.rule import Target

_NODE_FIELDS = {
    "run_event": ("run",),
    "graph_event": ("repo", "path", "run"),
    "fact_event": ("subject", "run"),
}


def key_fields(target: Target, kind: Kind) -> tuple[str, ...]:
    """The fields that `target_key` needs of an event of `kind`."""
    if target == "fleet" or kind == "tick":
        return ()
    return _NODE_FIELDS[kind] if target == "node" else (target,)


def target_key(target: Target, fields: Mapping[str, str]) -> str:
    """Empty where the event lacks the target."""
    if target == "fleet":
        return "fleet"
    if target != "node":
        return fields.get(target, "")
    if fields.get("path"):
        return file_node(fields["repo"], fields["path"])
    return fields.get("subject") or (run_node(fields["run"]) if fields.get("run") else "")
