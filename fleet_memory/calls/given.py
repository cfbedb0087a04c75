"""Cleaning the `commands` and `args` that a native event brings, as those of a transcript are."""

from collections.abc import Sequence
from functools import lru_cache

from aggregates.schema import MAX_STRING_BYTES
from fleet_memory.calls.call import listed, listed_commands
from fleet_memory.calls.inputs import SCRIPT_KEYS, args_of
from fleet_memory.calls.scrub import scrubbed, visible
from fleet_memory.calls.shell.commands import commands_in, stored_commands


def cleaned(field: str, entries: Sequence[str]) -> list[str]:
    """What is stored of a list field of command text. Text that was exported from a store stays as it is."""
    if field == "commands":
        return list(listed_commands(each for entry in entries for each in _commands(entry)))
    return list(listed(each for entry in entries for each in _args(entry)))


_commands = lru_cache(8192)(commands_in)


def _args(entry: str) -> list[str]:
    name, equals, value = entry.partition("=")
    outer, dot, key = name.rpartition(".")
    if not equals:
        found = [scrubbed(entry)]
    elif key.lower() in SCRIPT_KEYS and (commands := stored_commands(value)):
        found = [f"{scrubbed(outer)}{dot}{key}={'; '.join(commands)}"]
    else:
        found = [scrubbed(outer) + dot + each for each in args_of({key: value})]
    return [visible(each).encode()[:MAX_STRING_BYTES].decode(errors="ignore") for each in found]
