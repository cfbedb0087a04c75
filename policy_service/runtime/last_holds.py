"""The holds last known: what the hook, `exec` and `gate` obey while the service cannot be asked.

The service keeps them in a file beside its socket. The hook reads it, so import little here.
"""

# ruff: noqa: PTH123

import json
from collections.abc import Callable, Mapping
from typing import Any, TypedDict

FILE_NAME = "holds.json"


class KnownHold(TypedDict):
    """One hold, as the file of the last known holds has it."""

    hold: dict[str, Any]
    """A `StandingHold`."""
    answer: dict[str, str]
    """A `HookAnswer`."""
    sessions: list[str]
    """The session that matched, and its subagents."""
    stops: bool
    """Whether it refuses their tool calls."""
    members: list[str]
    under_way: list[str]
    """Of a held harness: its recent sessions, and the runs and sessions that began before the hold."""
    project: tuple[str, list[str]]
    """Its folder and repositories, since an unrelated project may have the same name."""


def last_holds(file: str, applies: Callable[[KnownHold], bool]) -> list[KnownHold]:
    """Those that apply, and whose rule the operator still lists."""
    try:
        with open(file, "rb") as stream:
            known = json.load(stream)
    except (FileNotFoundError, ValueError):
        return []
    found = list(filter(applies, known["holds"]))
    if not found:
        return []
    from policy_engine.levels import is_enforced

    enforce = _listed(known["config_file"], known["enforce"]) + known.get("mandated", [])
    return [each for each in found if is_enforced(each["hold"]["rule"], each["hold"]["hash"], enforce)]


def hook_refusal(file: str, fields: Mapping[str, str], request: Mapping[str, Any]) -> dict[str, str] | None:
    """As the service would answer from its holds. `fields` are the agent's, and `request` is the hook's."""
    session, run = fields.get("session_id", ""), request["run"]

    def applies(known: KnownHold) -> bool:
        hold = known["hold"]
        if known["stops"] and (session in known["sessions"] or (run and run == hold["run"])):
            return True
        if fields["hook_event_name"] == "PreToolUse":
            return False
        if hold["scope"] == "session":
            return session in known["sessions"]
        if (run or session) in known["under_way"]:
            return False
        if request["harness"]:
            return bool(hold["harness"] == request["harness"])
        return _is_of_harness(known, fields, request)

    found = [] if fields.get("source") == "compact" else last_holds(file, applies)
    return found[0]["answer"] if found else None


def _is_of_harness(known: KnownHold, fields: Mapping[str, str], request: Mapping[str, Any]) -> bool:
    agent, harness = request["agent"], known["hold"]["harness"]
    is_member = fields.get("session_id") in known["members"]
    if not harness.startswith(f"{agent}/"):
        return is_member
    from fleet_memory.calls.places import Places
    from fleet_memory.settings import SourceSettings

    places = Places(SourceSettings())
    folder = request["project_folder"] or fields.get("cwd", "")
    if harness != f"{agent}/{places.locate(folder).project}":
        return is_member
    return not places.is_unrelated(folder, *known["project"])


def _listed(config_file: str, last_good: list[str]) -> list[str]:
    """The enforce list, less what is disabled. A faulty file changes nothing, as in the service."""
    import tomllib

    try:
        with open(config_file, encoding="utf-8-sig") as stream:
            rules = tomllib.loads(stream.read()).get("memory", {}).get("rules", {})
        enforce, disable = rules.get("enforce", []), rules.get("disable", [])
        listed = [entry for entry in enforce if entry.partition("@")[0] not in disable]
        return listed if isinstance(enforce, list) else last_good
    except FileNotFoundError:
        return []
    except (OSError, ValueError, AttributeError, TypeError):
        return last_good
