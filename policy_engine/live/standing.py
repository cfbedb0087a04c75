"""Which rules run live, in which mode and at which level."""

import json
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Literal

from aggregates.admission import take_seq
from aggregates.sql import Database, run
from policy_engine.authority import Level, effective_level, restrains
from policy_engine.rules.catalog import Entry
from policy_engine.rules.rule import Rule

Mode = Literal["shadow", "active"]

_SKIP_SHADOW = ("starter", "local")


@dataclass(frozen=True)
class Policy:
    """All that the operator's files say about rules."""

    entries: tuple[Entry, ...]
    enforce: tuple[str, ...]
    shadow_period: int


@dataclass(frozen=True)
class Standing:
    rule: Rule
    entry: Entry
    mode: Mode
    level: Level
    """The effective level. In shadow, nothing is done whatever it is."""
    shadow_left: int
    """How much longer the service must run with the rule before it is active."""

    @property
    def version(self) -> tuple[str, str]:
        return self.rule.name, self.rule.hash

    @property
    def restrains(self) -> bool:
        return self.mode == "active" and restrains(self.level)


def standings(db: Database, policy: Policy) -> list[Standing]:
    """The rules that run, in name order. A starter goes on acting while its replacement is in shadow."""
    served = {
        (name, rule_hash): policy.shadow_period if has_served else time
        for name, rule_hash, time, has_served in db.execute(
            "SELECT rule, hash, served_us, has_served FROM rule_versions"
        ).fetchall()
    }

    def standing_of(entry: Entry | None) -> Standing | None:
        if entry is None or entry.silenced or (rule := entry.file.rule) is None:
            return None
        period = 0 if entry.source in _SKIP_SHADOW else policy.shadow_period
        left = max(period - served.get((rule.name, rule.hash), 0), 0)
        level = effective_level(rule.name, rule.hash, rule.level, policy.enforce)
        return Standing(rule, entry, "shadow" if left else "active", level, left)

    found: dict[tuple[str, str], Standing] = {}
    for entry in policy.entries:
        if own := standing_of(entry):
            found[own.version] = own
        in_shadow = own.mode == "shadow" if own else _is_bad_merge(entry)
        if in_shadow and (starter := standing_of(entry.replaces)):
            found[starter.version] = starter
    return [found[version] for version in sorted(found)]


def _is_bad_merge(entry: Entry) -> bool:
    """A faulty rule from a policy repo never leaves shadow, so it cannot switch a starter off.

    A duplicate is no such case: its twin had replaced the starter, perhaps to relax it.
    """
    duplicate = any(problem.reason == "duplicate_name" for problem in entry.file.errors)
    return entry.source not in _SKIP_SHADOW and not duplicate


def record_ruleset(db: Database, running: Collection[Standing], enforce: Iterable[str], now: int) -> None:
    """Note what is in force from here on, for replays."""
    rules = [
        {
            "rule": each.rule.name,
            "hash": each.rule.hash,
            "mode": each.mode,
            "text": each.entry.file.origin.text,
        }
        for each in running
    ]
    values = {
        "rules": json.dumps(rules),
        "enforce": json.dumps(list(enforce)),
        "seq": take_seq(db),
        "now": now,
    }
    run(
        db,
        """INSERT INTO rule_versions
           SELECT rule, hash, text, $now, 0, false FROM (
               SELECT unnest(from_json($rules, '[{"rule": "VARCHAR", "hash": "VARCHAR", "text": "VARCHAR"}]'),
                             recursive := true)
           ) ANTI JOIN rule_versions USING (rule, hash)""",
        values,
    )
    run(
        db,
        """INSERT INTO rulesets SELECT $seq, $now,
               from_json($rules, '[{"rule": "VARCHAR", "hash": "VARCHAR", "mode": "VARCHAR"}]'),
               $enforce::JSON::VARCHAR[]""",
        values,
    )


def add_service_time(db: Database, running: Iterable[Standing], elapsed: int, shadow_period: int) -> None:
    run(
        db,
        """UPDATE rule_versions SET served_us = served_us + $elapsed,
               has_served = has_served OR ($period > 0 AND served_us + $elapsed >= $period)
           WHERE rule || '@' || hash IN (SELECT unnest($versions::JSON::VARCHAR[])) AND NOT has_served""",
        {
            "elapsed": elapsed,
            "period": shadow_period,
            "versions": json.dumps(["@".join(each.version) for each in running]),
        },
    )
