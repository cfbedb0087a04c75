"""A fire's message: plain replacement of a closed set of names, never a template."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from aggregates.schema import FIELDS, SHOWN_AS
from harness_policy.text import clipped
from harness_policy.times import format_time

PLACEHOLDER = re.compile(r"\{\{\s*([^{}\s]*)\s*\}\}")
EVENT_FIELDS = ("harness", "run", "repo", "branch", "path", "type", "flags", "tool", "programs", "machine")
TICK_FIELDS: dict[str, Any] = {name: FIELDS[name].empty for name in EVENT_FIELDS} | {"type": "tick"}
NAMES = ("rule", "level", *EVENT_FIELDS, "at", "count")
_MOST_CHARACTERS = 300
"""Of a value that an agent may have chosen, so that it cannot crowd out the rule's own words."""


def fill_message(
    message: str, rule: str, level: str, time: int, event: Mapping[str, Any], aggregates: Sequence[object]
) -> str:
    """`event` holds those of EVENT_FIELDS that `message` names. Replaced text is not searched again."""

    def replacement(found: re.Match[str]) -> str:
        match found[1]:
            case "rule":
                return rule
            case "level":
                return level
            case "at":
                return format_time(time)
            case "count":
                return str(aggregates[0]).lower() if aggregates and aggregates[0] is not None else ""
            case "type" if event["type"] == "call":  # Only rules on `call` see a plain start.
                return SHOWN_AS["call"]["type"]
            case "flags" | "programs" as name:
                return clipped(", ".join(event[name]), _MOST_CHARACTERS)
            case name:
                return clipped(str(event[name]), _MOST_CHARACTERS) if name in EVENT_FIELDS else found[0]

    return PLACEHOLDER.sub(replacement, message)
