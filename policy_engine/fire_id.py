"""A fire's id: `<rule>@<start of its hash>/<event id>`. It is the same in every replay and every store."""

import re
from typing import NamedTuple

from aggregates.errors import UsageError
from policy_engine.authority import RULE_NAME

_HASH_DIGITS = 8
_FORM = re.compile(f"({RULE_NAME})@([0-9a-f]{{{_HASH_DIGITS}}})/(.+)", re.DOTALL)


class FireRef(NamedTuple):
    rule: str
    hash_prefix: str
    event_id: str


def fire_id(rule: str, rule_hash: str, event_id: str) -> str:
    return f"{rule}@{rule_hash[:_HASH_DIGITS]}/{event_id}"


def as_fire_id(text: str) -> FireRef | None:
    return FireRef(*found.groups()) if (found := _FORM.fullmatch(text)) else None


def parse_fire_id(text: str) -> FireRef:
    if fire := as_fire_id(text):
        return fire
    raise UsageError(
        f'"{text}" is not a fire id, which looks like commit-on-red@3f2a9c1e/e17; '
        "`harness rules backtest --json` lists them. "
        "For a rule's name or an event's id, give both: --rule NAME --event ID"
    )
