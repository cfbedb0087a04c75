"""Reading the settings files in which agents keep their hooks."""

import json
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from harness_policy.errors import RefusedError
from harness_policy.files import read_text_file

MAX_BYTES = 4 * 2**20

_STRING = re.compile(r'"(?:[^"\\\n]|\\.)*+"')


class InstalledHook(NamedTuple):
    """One handler in an agent's settings."""

    file: Path
    is_managed: bool
    event: str
    """By its shared name."""
    place: tuple[int, int]
    """The index of its group among the event's, and its own in that group."""
    matcher: object
    handler: dict[str, Any]

    @property
    def command(self) -> str:
        return str(self.handler.get("command", ""))


class Obstacle(NamedTuple):
    """Why an agent does not call an installed hook."""

    problem: str
    remedy: str


def settings_in(file: Path) -> dict[str, Any]:
    """Empty if the file is missing or faulty, which is the agent's to report."""
    try:
        text = read_text_file(file, MAX_BYTES) if file.is_file() else ""
        return table(tomllib.loads(text) if file.suffix == ".toml" else json.loads(text))
    except (OSError, RefusedError, ValueError, RecursionError):
        return {}


def table(value: object, *keys: str) -> dict[str, Any]:
    """The table under these keys, or an empty one."""
    if not isinstance(value, dict):
        return {}
    return table(value.get(keys[0]), *keys[1:]) if keys else value


def hooks_in(file: Path, is_managed: bool, events: Mapping[str, str]) -> Iterator[InstalledHook]:
    """`events` are a dialect's. A handler that is in no group counts as a group of one."""
    hooks = table(settings_in(file), "hooks")
    for event, own_name in events.items():
        for first, group in _tables(hooks.get(own_name)):
            for second, handler in _tables(group.get("hooks", [group])):
                yield InstalledHook(file, is_managed, event, (first, second), group.get("matcher"), handler)


def hooks_in_own_file(file: Path, events: Mapping[str, str]) -> Iterator[InstalledHook]:
    """Each text in it may be a command, for each event that it names."""
    with suppress(OSError, RefusedError, ValueError):
        text = read_text_file(file, MAX_BYTES) if file.is_file() else ""
        commands = [json.loads(each) for each in _STRING.findall(text) if " hook " in each]
        for event in (event for event, own_name in events.items() if own_name in text):
            yield from (InstalledHook(file, False, event, (0, 0), None, {"command": c}) for c in commands)


def _tables(items: object) -> list[tuple[int, dict[str, Any]]]:
    return [(n, table(each)) for n, each in enumerate(items)] if isinstance(items, list) else []
