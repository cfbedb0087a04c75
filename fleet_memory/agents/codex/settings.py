"""Which hooks Codex trusts, and the settings that switch them off.

`/hooks` keeps its choices in config.toml, as `[hooks.state."FILE:EVENT:GROUP:HANDLER"]` with `enabled` and
`trusted_hash`.
"""

import json
import os
import re
from collections.abc import Iterator, Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any

from fleet_memory.agents.hook_settings import InstalledHook, Obstacle, settings_in, table

_MANAGED_ONLY = "allow_managed_hooks_only"


def obstacles(config: Path, managed: Path, hooks: Sequence[InstalledHook]) -> Iterator[Obstacle]:
    settings, required = settings_in(config), settings_in(managed)
    if (table(settings, "features") | table(required, "features")).get("hooks") is False:
        file = managed if "hooks" in table(required, "features") else config
        yield Obstacle(
            f"{file} has hooks = false under [features], so Codex calls no hook", "remove that key"
        )
    if any(each.is_managed for each in hooks):
        return
    if required.get(_MANAGED_ONLY) is True:
        remedy = "add what `harness hooks install codex --managed` prints to that file"
        yield Obstacle(f"{managed} has {_MANAGED_ONLY}, so Codex skips your own hooks", remedy)
        return
    states = [(each, _state(table(settings, "hooks", "state"), each)) for each in hooks]
    if events := [each.event for each, state in states if state.get("trusted_hash") != _hash(each)]:
        problem = f"Codex's hook is not trusted for {', '.join(events)}, so Codex skips it without a word"
        yield Obstacle(problem, "run /hooks in Codex, and trust it")
    if events := [each.event for each, state in states if state.get("enabled") is False]:
        yield Obstacle(
            f"Codex's hook is disabled for {', '.join(events)}", "run /hooks in Codex, and enable it"
        )


def _state(states: dict[str, Any], hook: InstalledHook) -> dict[str, Any]:
    # Codex follows links in CODEX_HOME, and not in its usual folder.
    folder = hook.file.parent.resolve() if os.environ.get("CODEX_HOME") else hook.file.parent
    return table(states, ":".join(map(str, [folder / hook.file.name, _event(hook), *hook.place])))


def _event(hook: InstalledHook) -> str:
    return re.sub("(?<=.)(?=[A-Z])", "_", hook.event).lower()


def _hash(hook: InstalledHook) -> str:
    """Of the definition with its defaults, as canonical JSON."""
    known = ("type", "command", "timeout", "async", "statusMessage")
    handler = {"timeout": 600, "async": False} | {
        key: hook.handler[key] for key in known if key in hook.handler
    }
    matcher = {} if hook.matcher is None else {"matcher": hook.matcher}
    definition = {"event_name": _event(hook), "hooks": [handler], **matcher}
    text = json.dumps(definition, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return f"sha256:{sha256(text.encode(errors='replace')).hexdigest()}"
