"""Adding the hook to an agent's settings, and taking it out."""

import json
import math
import os
import shlex
import shutil
import stat
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomlkit

from fleet_memory.agents.agent import AFTER_CALL, CLOSING_SHELL, Agent
from fleet_memory.agents.hook_settings import MAX_BYTES, InstalledHook, hooks_in, hooks_in_own_file
from fleet_memory.agents.table import AGENTS, hookable
from harness_policy.errors import RefusedError, UsageError, did_you_mean
from harness_policy.files import read_text_file, replace_file
from harness_policy.launcher import is_found_by_pythonpath
from harness_policy.models import Model
from harness_policy.text import clipped
from policy_service.config.home import Home

TIMEOUT_SECONDS = 15

_PROGRAM = "harness-policy"
_BY_PYTHON = ["-EPc", "from harness_policy.launcher import main; main()"]
"""Quicker than the installed script, which may import `re`. It takes no module from the user's folders."""
_REFUSABLE = ("UserPromptSubmit", "PreToolUse")
_OPENING_SHELL = (CLOSING_SHELL[0], " || true")


class HookChange(Model):
    """What an install or uninstall did to an agent's settings."""

    agent: str
    file: str
    changed: bool
    command: str | None
    """What the agent now runs before a tool call; null after an uninstall."""


class ManagedHook(Model):
    """The hook for an agent's managed settings."""

    agent: str
    file: str
    text: str
    """To merge into that file, in its format."""
    is_private: bool
    """Whether the program lies in this user's home folder, where others cannot run it."""


def install_hook(agent: str, home: Home, *, fail_closed: bool) -> HookChange:
    # The agent may be started without these variables.
    is_moved = os.environ.get("HARNESS_POLICY_HOME") or os.environ.get("XDG_STATE_HOME")
    change = _change(_named(agent), _handlers(_named(agent), home.socket if is_moved else None, fail_closed))
    if change.changed:
        with suppress(OSError):
            home.state_folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            replace_file(_stamp(agent, home), b"")
    return change


def uninstall_hook(agent: str) -> HookChange:
    return _change(_named(agent), {})


def managed_hook(agent: str, *, fail_closed: bool) -> ManagedHook:
    """It names no socket, since each user has their own."""
    if not (files := _named(agent).managed_files()):
        raise RefusedError(f"{AGENTS[agent].title} has no managed settings; leave out --managed")
    handlers = _handlers(AGENTS[agent], None, fail_closed)
    settings = {"hooks": {event: _merged([], AGENTS[agent], each) for event, each in handlers.items()}}
    text = tomlkit.dumps(settings) if files[0].suffix == ".toml" else json.dumps(settings, indent=2)
    is_private = Path(_program()[0]).is_relative_to(Path.home())
    return ManagedHook(agent=agent, file=str(files[0]), text=text.strip(), is_private=is_private)


def installed_hooks(agent: Agent) -> list[InstalledHook]:
    """Ours, in its own settings and the managed ones. There are none for an agent that this user lacks."""
    if not agent.folder().is_dir():
        return []
    own, events = agent.settings_path(), agent.hook.events
    found = [*(hooks_in_own_file(own, events) if agent.hook.owns_file else hooks_in(own, False, events))]
    found += [each for file in agent.managed_files() for each in hooks_in(file, True, events)]
    return [each for each in found if _is_ours(each.handler, agent.name)]


def installed_at(agent: Agent, home: Home, hooks: Sequence[InstalledHook]) -> int:
    """A time since which they have stood. An agent rewrites its settings, so we keep a stamp of our own."""
    stamp = _stamp(agent.name, home)
    files = {each.file if each.is_managed or not stamp.exists() else stamp for each in hooks}
    return min(file.stat().st_mtime_ns for file in files) // 1000


def fails_closed(hooks: Sequence[InstalledHook]) -> bool:
    return any("--fail-closed" in each.command for each in hooks)


def _stamp(agent: str, home: Home) -> Path:
    return home.state_folder / f"hooked-{agent}"


def _named(agent: str) -> Agent:
    if agent not in AGENTS:
        hint = did_you_mean(agent, AGENTS) or f"; choose from {', '.join(hookable())}"
        raise UsageError(f'"{clipped(agent, 60)}" is no agent{hint}')
    if agent not in hookable():
        raise UsageError(
            f"{AGENTS[agent].title} has no hook, so no rule can answer its calls. Rules still see its "
            "sessions, which `harness setup` has the service follow, and can notify you. To let them hold "
            f"or stop it, start it as `harness exec NAME -- {agent}`"
        )
    return AGENTS[agent]


def _program() -> list[str]:
    return [installed_program()] if is_found_by_pythonpath() else [sys.executable, *_BY_PYTHON]


def _handlers(agent: Agent, socket: Path | None, fail_closed: bool) -> dict[str, dict[str, Any]]:
    """By its own event names. To refuse a turn's end is to send the agent back, as long as a fault lasts."""
    handlers, dialect = {}, agent.hook
    for event, own_name in dialect.events.items():
        closes = fail_closed and event not in ("Stop", AFTER_CALL)
        words = [*_program(), "hook", agent.name, *(["--fail-closed"] if closes else [])]
        command = shlex.join([*words, *(["--socket", str(socket)] if socket else [])])
        if closes and event in _REFUSABLE:
            handlers[own_name] = dialect.failing_closed(dialect.handler(command, TIMEOUT_SECONDS))
        else:
            command = command.join(_OPENING_SHELL) if dialect.refuses_on_any_failure else command
            handlers[own_name] = dialect.handler(command, TIMEOUT_SECONDS)
    return handlers


def _change(agent: Agent, handlers: dict[str, dict[str, Any]]) -> HookChange:
    changed = (_replace_file if agent.hook.owns_file else _edit_settings)(agent, handlers)
    command = handlers[agent.hook.events["PreToolUse"]]["command"] if handlers else None
    return HookChange(agent=agent.name, file=str(agent.settings_path()), changed=changed, command=command)


def _replace_file(agent: Agent, handlers: dict[str, dict[str, Any]]) -> bool:
    path = agent.settings_path()
    before = path.read_bytes() if path.exists() else b""
    if before.strip() and f" hook {agent.name}".encode() not in before:
        raise RefusedError(f"{path} is not this hook's. It was left as it is; rename it, and try again")
    text = agent.hook.file_text(handlers) if handlers else ""
    if not text:
        path.unlink(missing_ok=True)
    elif text.encode() != before:
        _write(path, text)
    return text.encode() != before


def _edit_settings(agent: Agent, handlers: dict[str, dict[str, Any]]) -> bool:
    path, events = agent.settings_path(), agent.hook.events.values()
    settings = _read(path, events)
    before = settings.get("hooks") or {}
    hooks = dict(before)
    for event in events:
        if groups := _merged(before.get(event) or [], agent, handlers.get(event)):
            hooks[event] = groups
        elif before.get(event):
            del hooks[event]
    if hooks != before:
        settings["hooks"] = hooks
        if not hooks:
            del settings["hooks"]
        _write(path, json.dumps(settings, indent=2, ensure_ascii=False) + "\n")
    return hooks != before


def _merged(groups: list[Any], agent: Agent, handler: dict[str, Any] | None) -> list[Any]:
    """Without our earlier handler. The new one takes its place, by which an agent knows trusted hooks."""
    wanted = [{"hooks": [handler]} if agent.hook.is_grouped else handler] if handler else []
    merged = []
    for group in groups:
        handlers = group.get("hooks", [group]) if isinstance(group, dict) else None
        if not isinstance(handlers, list) or not any(_is_ours(each, agent.name) for each in handlers):
            merged.append(group)
        elif others := [each for each in handlers if not _is_ours(each, agent.name)]:
            merged.append({**group, "hooks": others})
        else:
            merged, wanted = merged + wanted, []
    return merged + wanted


def _is_ours(handler: object, agent: str) -> bool:
    command = handler.get("command") if isinstance(handler, dict) else None
    try:
        words = shlex.split(command.removeprefix(CLOSING_SHELL[0])) if isinstance(command, str) else []
    except ValueError:
        return False
    if words[1:5] == [*_BY_PYTHON, "hook", agent]:
        return True
    return words[1:3] == ["hook", agent] and Path(words[0]).name in (_PROGRAM, "harness")


def installed_program() -> str:
    beside = (Path(each).absolute().parent for each in (sys.argv[0], sys.executable))
    found = shutil.which(_PROGRAM, path=os.pathsep.join([*map(str, beside), *os.get_exec_path()]))
    if found is None:
        raise RefusedError(f"the program {_PROGRAM} was not found; install the package, and try again")
    return str(Path(found).absolute())


def _read(path: Path, events: Iterable[str]) -> dict[str, Any]:
    try:
        text = read_text_file(path, MAX_BYTES) if path.exists() else ""
        settings = json.loads(
            text if text.strip() else "{}", object_pairs_hook=_without_repeats, parse_float=_finite
        )
        if not isinstance(settings, dict):
            raise RefusedError("it does not hold a JSON object")
        hooks = settings.get("hooks") or {}
        if not isinstance(hooks, dict) or not all(isinstance(hooks.get(each) or [], list) for each in events):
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


def _finite(digits: str) -> float:
    """It would be written again as `Infinity`, which is no JSON."""
    if math.isinf(number := float(digits)):
        raise RefusedError(f"the number {digits[:40]} is too large")
    return number


def _write(path: Path, text: str) -> None:
    target = Path(os.path.realpath(path))
    target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    mode = stat.S_IMODE(target.stat().st_mode) if target.exists() else 0o600
    replace_file(target, text.encode(errors="backslashreplace"), mode=mode, durable=True)
