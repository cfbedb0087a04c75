"""One event on one line. `harness events` prints these without loading Rich."""

from collections.abc import Mapping
from typing import Any

from harness_policy.text import clipped, printable

_DETAILS = (
    "tool", "action", "result", "mark", "trigger", "outcome", "reason", "edge", "scope", "predicate",
    "status", "stance", "subject",
)  # fmt: skip
_MOST_TEXT = 300


def event_line(event: Mapping[str, Any]) -> str:
    who = event.get("run") or event.get("harness") or "-"
    at = event["at"][:19].replace("T", " ")
    return printable(f"{at} UTC  {who}  {event['type']}  {event_details(event)}  id={event['id']}")


def event_details(event: Mapping[str, Any]) -> str:
    """What tells this event from others of its type."""
    words = [event[name] for name in _DETAILS if name in event]
    if "programs" in event:
        words.append(f"({', '.join(event['programs'])})")
    if "path" in event:
        more = len(event.get("paths", ())) - 1
        words.append(event["path"] + (f" +{more}" if more > 0 else ""))
    words += [f"[{', '.join(event[name])}]" for name in ("flags", "runs") if name in event]
    if text := " ; ".join(event.get("commands", ())) or " ".join(event.get("args", ())):
        words.append(f"`{clipped(text, _MOST_TEXT)}`")
    return " ".join(words)
