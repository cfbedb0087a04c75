"""What a rule may do. `effective_level` is the only way to a hold or a stop."""

import re
from collections.abc import Iterable
from typing import Literal, get_args

Level = Literal["annotate", "notify", "hold", "stop"]
LEVELS: tuple[Level, ...] = get_args(Level)

RULE_NAME = "[a-z][a-z0-9-]{0,62}"
ENFORCE_ENTRY = re.compile(f"(?P<name>{RULE_NAME})(?:@(?P<pin>[0-9a-f]{{16,64}}))?")


def restrains(level: Level) -> bool:
    """Whether `level` holds or stops an agent."""
    return level in ("hold", "stop")


def is_enforced(name: str, rule_hash: str, enforce: Iterable[str]) -> bool:
    """Whether the operator listed this rule, by bare name or as `name@<prefix of this hash>`."""
    entries = filter(None, map(ENFORCE_ENTRY.fullmatch, enforce))
    return any(entry["name"] == name and rule_hash.startswith(entry["pin"] or "") for entry in entries)


def is_pinned(name: str, rule_hash: str, enforce: Iterable[str]) -> bool:
    """Whether the operator listed this very version."""
    return is_enforced(name, rule_hash, (entry for entry in enforce if entry != name))


def effective_level(name: str, rule_hash: str, declared: Level, enforce: Iterable[str]) -> Level:
    return "notify" if restrains(declared) and not is_enforced(name, rule_hash, enforce) else declared
