"""Adding the hook to an agent's settings, and taking it out."""

import json
import os
import shlex
import shutil
import stat
import sys
from pathlib import Path
from typing import Any

from fleet_memory.agents.agent import HOOK_EVENTS
from fleet_memory.agents.table import AGENTS
from harness_policy.errors import RefusedError, UsageError, did_you_mean
from harness_policy.files import read_text_file, replace_file
from harness_policy.launcher import is_found_by_pythonpath
from harness_policy.models import Model
from policy_service.config.home import Home

TIMEOUT_SECONDS = 15

_PROGRAM = "harness-policy"
_WITHOUT_PYTHONPATH = ["/usr/bin/env", "PYTHONPATH="]
"""How earlier installs began."""
_BY_PYTHON = ["-EPc", "from harness_policy.launcher import main; main()"]
"""Quicker than the installed script, which may import `re`. It takes no module from the user's folders."""
_MAX_BYTES = 4 * 2**20


class HookChange(Model):
    """What an install or uninstall did to an agent's settings."""

    agent: str
    file: str
    changed: bool
    command: str | None
    """What the agent now runs; null after an uninstall."""


def install_hook(agent: str, home: Home, *, fail_closed: bool) -> HookChange:
    program = [installed_program()] if is_found_by_pythonpath() else [sys.executable, *_BY_PYTHON]
    words = [*program, "hook", agent, *(["--fail-closed"] if fail_closed else [])]
    # The agent may be started without these variables.
    if os.environ.get("HARNESS_POLICY_HOME") or os.environ.get("XDG_STATE_HOME"):
        words += ["--socket", str(home.socket)]
    return _change(agent, shlex.join(words))


def uninstall_hook(agent: str) -> HookChange:
    return _change(agent, None)


def installed_commands(agent: str) -> dict[str, str]:
    """By event, the command of our hook in the agent's own settings."""
    hooks = _read(_settings_file(agent)).get("hooks") or {}
    return {
        event: handler["command"]
        for event in HOOK_EVENTS
        for group in hooks.get(event) or []
        if isinstance(group, dict) and isinstance(group.get("hooks"), list)
        for handler in group["hooks"]
        if _is_ours(handler, agent)
    }


def _settings_file(agent: str) -> Path:
    return AGENTS[agent].folder().absolute() / AGENTS[agent].settings_file


def _change(agent: str, command: str | None) -> HookChange:
    if agent not in AGENTS:
        raise UsageError(f'"{agent}" is neither {" nor ".join(AGENTS)}{did_you_mean(agent, AGENTS)}')
    path = _settings_file(agent)
    settings = _read(path)
    before = settings.get("hooks") or {}
    handler = command and {"type": "command", "command": command, "timeout": TIMEOUT_SECONDS}
    hooks = dict(before)
    for event in HOOK_EVENTS:
        if groups := _merged(before.get(event) or [], agent, handler or None):
            hooks[event] = groups
        elif before.get(event):
            del hooks[event]
    if hooks != before:
        settings["hooks"] = hooks
        if not hooks:
            del settings["hooks"]
        _write(path, settings)
    return HookChange(agent=agent, file=str(path), changed=hooks != before, command=command)


def _merged(groups: list[Any], agent: str, handler: dict[str, Any] | None) -> list[Any]:
    """Without our earlier handler. The new one takes its place, by which an agent knows trusted hooks."""
    wanted = [{"hooks": [handler]}] if handler else []
    merged = []
    for group in groups:
        handlers = group.get("hooks") if isinstance(group, dict) else None
        if not isinstance(handlers, list) or not any(_is_ours(each, agent) for each in handlers):
            merged.append(group)
        elif others := [each for each in handlers if not _is_ours(each, agent)]:
            merged.append({**group, "hooks": others})
        else:
            merged, wanted = merged + wanted, []
    return merged + wanted


def _is_ours(handler: object, agent: str) -> bool:
    command = handler.get("command") if isinstance(handler, dict) else None
    try:
        words = shlex.split(command) if isinstance(command, str) else []
    except ValueError:
        return False
    if words[1:5] == [*_BY_PYTHON, "hook", agent]:
        return True
    if words[: len(_WITHOUT_PYTHONPATH)] == _WITHOUT_PYTHONPATH:
        del words[: len(_WITHOUT_PYTHONPATH)]
    return words[1:3] == ["hook", agent] and Path(words[0]).name in (_PROGRAM, "harness")


def installed_program() -> str:
    beside = (Path(each).absolute().parent for each in (sys.argv[0], sys.executable))
    found = shutil.which(_PROGRAM, path=os.pathsep.join([*map(str, beside), *os.get_exec_path()]))
    if found is None:
        raise RefusedError(f"the program {_PROGRAM} was not found; install the package, and try again")
    return str(Path(found).absolute())


def _read(path: Path) -> dict[str, Any]:
    try:
        text = read_text_file(path, _MAX_BYTES) if path.exists() else ""
        settings = json.loads(text, object_pairs_hook=_without_repeats) if text.strip() else {}
        if not isinstance(settings, dict):
            raise RefusedError("it does not hold a JSON object")
        hooks = settings.get("hooks") or {}
        if not isinstance(hooks, dict) or not all(
            isinstance(hooks.get(each) or [], list) for each in HOOK_EVENTS
        ):
            raise RefusedError('"hooks" must be an object with a list for each event')
    except json.JSONDecodeError as error:
        cause = f"line {error.lineno} is not valid JSON ({error.msg})"
    except (RefusedError, RecursionError, ValueError) as error:
        cause = str(error)
    else:
        return settings
    raise RefusedError(f"{path}: {cause}. The file was left as it is; mend it, and try again")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Writing the file again would lose the earlier of two values."""
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise RefusedError(f'the key "{key}" is given twice')
        found[key] = value
    return found


def _write(path: Path, settings: dict[str, Any]) -> None:
    target = Path(os.path.realpath(path))
    target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    text = json.dumps(settings, indent=2, ensure_ascii=False) + "\n"
    mode = stat.S_IMODE(target.stat().st_mode) if target.exists() else 0o600
    replace_file(target, text.encode(errors="backslashreplace"), mode=mode, durable=True)
