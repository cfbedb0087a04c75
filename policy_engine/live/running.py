"""Which rules run live, in which mode and at which level."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from aggregates.admission import take_seq
from harness_policy.store.sql import Database, run, scalar
from policy_engine.levels import USUAL_SHADOW_PERIOD, Level, effective_level, is_enforced, is_pinned
from policy_engine.rules.catalog import NO_MANDATE, Entry, Mandate
from policy_engine.rules.load import RuleFile, load_rule
from policy_engine.rules.rule import Rule
from policy_engine.rules.source import RuleText, Scope

Mode = Literal["shadow", "active"]

_SKIP_SHADOW = ("starter", "local")

RULESETS = "(SELECT seq, time_us FROM rulesets)"
"""Each change of the rules in force, for a query to join."""
_FIRST_UNDER_ENTRY = """
    SELECT used.hash FROM (SELECT seq, unnest(rules) AS used FROM rulesets)
    WHERE used.rule = $name AND used.mode = 'active'
      AND seq > (SELECT coalesce(max(seq), -1) FROM rulesets WHERE NOT list_contains(enforce, $name))
    ORDER BY seq LIMIT 1"""
_IN_FORCE = """SELECT seq, own.mode, enforce, holds_carry_cooldowns
               FROM (SELECT *, unnest(rules) AS own FROM rulesets) WHERE own.rule = ? AND own.hash = ?"""


@dataclass(frozen=True)
class Policy:
    """All that the operator's files say about rules."""

    entries: tuple[Entry, ...]
    enforce: tuple[str, ...]
    shadow_period: int
    unread: frozenset[str] = frozenset()
    """The policy repos whose rules cannot be read at present."""
    disable: tuple[str, ...] = ()
    scopes: Mapping[str, Scope | None] = field(default_factory=dict)
    """Of each policy repo."""
    mandate: Mandate = NO_MANDATE


@dataclass(frozen=True)
class RunningRule:
    """A rule version that the service evaluates, with its mode and its effective level."""

    rule: Rule
    entry: Entry
    mode: Mode
    level: Level
    """The effective level. In shadow, nothing is done whatever it is."""
    shadow_left: int
    """How much longer the service must run with the rule before it is active."""
    kept: bool = False
    """Whether it comes from the store, since the files no longer have this version."""

    @property
    def version(self) -> tuple[str, str]:
        return self.rule.name, self.rule.hash

    @property
    def restrains(self) -> bool:
        return self.mode == "active" and self.level.holds

    @property
    def acts(self) -> bool:
        """Whether its fires reach agents in any way."""
        return self.mode == "active" and self.level.needs_listing


class _Known(NamedTuple):
    """A version that the service has run."""

    name: str
    hash: str
    source: str
    served: int
    was_active: bool
    in_force: bool
    """Whether it was active when the rules were last recorded."""
    scope: str
    """As `_spelt` gives it."""
    stored_as: str
    """The hash under which the store has its text."""


_KNOWN = """SELECT rule, hash, source, if(has_served, $period, served_us), active_seq IS NOT NULL,
                coalesce(active_seq = (SELECT max(seq) FROM rulesets), false), scope, hash
            FROM rule_versions ORDER BY active_seq NULLS FIRST, first_run_us"""


def standings(db: Database, policy: Policy) -> list[RunningRule]:
    """The rule versions that run, in name order: those of the files, and those that wait for a successor."""
    entries, known = defaultdict(list), defaultdict[str, dict[str, _Known]](dict)
    for entry in policy.entries:
        entries[entry.file.name].append(entry)
    for row in run(db, _KNOWN, {"period": policy.shadow_period}).fetchall():
        known[row[0]][row[1]] = _Known(*row)
    found = [
        each
        for name in entries.keys() | known.keys()
        if name not in policy.disable
        for each in _named(
            db, policy, name, entries[name], _in_present_scopes(db, policy, known[name], entries[name])
        )
    ]
    return sorted({each.version: each for each in found}.values(), key=lambda each: each.version)


def _in_present_scopes(
    db: Database, policy: Policy, known: dict[str, _Known], entries: Sequence[Entry]
) -> dict[str, _Known]:
    """A change of `only` binds at once: each version goes on in the new scope, with the standing it had."""
    in_files = {entry.file.rule.hash for entry in entries if entry.file.rule}
    # A source that is no longer configured keeps the scope in which it last acted.
    scopes = {old.source: old.scope for old in known.values()}
    scopes |= {source: _spelt(scope) for source, scope in policy.scopes.items()}
    found: dict[str, _Known] = {}
    for old in known.values():
        scope = scopes[old.source]
        if scope == old.scope or old.hash in in_files:
            _merge(found, old)
        if scope != old.scope and (rule := _stored_file(db, old._replace(scope=scope)).rule):
            _merge(found, old._replace(hash=rule.hash, scope=scope))
    return found


def _merge(known: dict[str, _Known], version: _Known) -> None:
    if other := known.get(version.hash):
        version = (other if other.hash == other.stored_as else version)._replace(
            served=version.served + other.served,
            was_active=version.was_active or other.was_active,
            in_force=version.in_force or other.in_force,
        )
    known[version.hash] = version


def _named(
    db: Database, policy: Policy, name: str, entries: Sequence[Entry], known: dict[str, _Known]
) -> list[RunningRule]:
    """The versions of one name that run. Of two with the same hash, the later one counts.

    A source that is apart has a line of succession of its own, so it ends no other source's version.
    """
    policies = [policy]
    if policy.mandate.covers(name):
        policy = replace(policy, shadow_period=min(policy.shadow_period, USUAL_SHADOW_PERIOD))
        # The manager's entries are also judged alone: what only the user lists is no successor to them.
        policies = [replace(policy, enforce=policy.mandate.enforce), policy]
    own, olds = defaultdict(list), defaultdict(list)
    for entry in entries:
        own[entry.source if entry.apart else ""].append(entry)
    for old in known.values():
        olds[old.source if old.scope or policy.mandate.excludes(name, old.source) else ""].append(old)
    return [
        each
        for line in sorted(own.keys() | olds.keys(), reverse=True)
        for judged_by in policies
        for each in _versions_of(db, judged_by, own[line], olds[line], known)
    ]


def _versions_of(
    db: Database, policy: Policy, entries: Sequence[Entry], olds: Sequence[_Known], known: dict[str, _Known]
) -> list[RunningRule]:
    """Those that run of one line of succession, which has `entries` in the files and `olds` in the store."""
    listed = [each for each in olds if is_enforced(each.name, each.hash, policy.enforce)]
    if any(each.in_force and each.source in policy.unread for each in listed):
        # The rule that replaced the starter is only out of reach, so the starter stays replaced.
        entries = [entry for entry in entries if entry.source != "starter"]

    in_files = [each for entry in entries if (each := _as_running(entry, policy, known))]
    staying = [
        each
        for old in listed
        if _stays(old, policy, entries, in_files) and (each := _carried_on(db, old, policy, in_files, known))
    ]
    versions = in_files + staying
    starter = _as_running(entries[0].replaces, policy, known) if entries else None
    return [*versions, starter] if starter and _starter_acts(starter, versions, policy) else versions


def _as_running(entry: Entry | None, policy: Policy, known: dict[str, _Known]) -> RunningRule | None:
    """The entry's rule with its mode and level, unless its file is faulty."""
    if entry is None or (rule := entry.file.rule) is None:
        return None
    period = 0 if entry.source in _SKIP_SHADOW else policy.shadow_period
    left = max(period - (known[rule.hash].served if rule.hash in known else 0), 0)
    level = effective_level(rule.name, rule.hash, rule.level, policy.enforce)
    return RunningRule(rule, entry, "shadow" if left else "active", level, left)


def _stays(old: _Known, policy: Policy, entries: Sequence[Entry], in_files: Sequence[RunningRule]) -> bool:
    """Whether a listed version that has run goes on running, whatever the files now hold."""
    # Its source cannot be read, or has only a version that is faulty or still in shadow.
    has_file = any(entry.source == old.source for entry in entries)
    has_active = any(each.entry.source == old.source and each.mode == "active" for each in in_files)
    if old.in_force and (old.source in policy.unread or (has_file and not has_active)):
        return True
    has_successor = _any_active_and_listed(in_files, policy)
    operator_deleted_it = old.source == "local" and not entries
    if has_successor or operator_deleted_it:
        return False
    return old.in_force or is_pinned(old.name, old.hash, policy.enforce)


def _carried_on(
    db: Database, old: _Known, policy: Policy, in_files: Sequence[RunningRule], known: dict[str, _Known]
) -> RunningRule | None:
    """From the files if they still have it, else from the store. Once active, it never returns to shadow."""
    in_file = next((each for each in in_files if each.rule.hash == old.hash), None)
    if not (found := in_file or _as_running(_stored_entry(db, old), policy, known)):
        return None
    found = replace(found, kept=in_file is None)
    return replace(found, mode="active", shadow_left=0) if old.was_active else found


def _starter_acts(starter: RunningRule, replacements: Sequence[RunningRule], policy: Policy) -> bool:
    """A replaced starter acts until a replacement does, and for as long as it alone is listed."""
    if not any(each.mode == "active" for each in replacements):
        return True
    return is_enforced(*starter.version, policy.enforce) and not _any_active_and_listed(replacements, policy)


def _any_active_and_listed(versions: Iterable[RunningRule], policy: Policy) -> bool:
    return any(each.mode == "active" and is_enforced(*each.version, policy.enforce) for each in versions)


def _spelt(scope: Scope | None) -> str:
    return scope.model_dump_json() if scope else ""


def _loaded(path: str, text: str, scope: str) -> RuleFile:
    return load_rule(
        RuleText(path=path, text=text, scope=Scope.model_validate_json(scope) if scope else None)
    )


def _stored_file(db: Database, version: _Known) -> RuleFile:
    query = "SELECT text FROM rule_versions WHERE rule = $name AND hash = $stored_as"
    path = f"store:{version.hash[:8]}/{version.name}.toml"
    return _loaded(path, scalar(db, query, version._asdict()), version.scope)


def _stored_entry(db: Database, version: _Known) -> Entry | None:
    file = _stored_file(db, version)
    same = file.rule and file.rule.hash == version.hash
    return Entry(version.source or "history", file, silenced=False) if same else None


def record_ruleset(
    db: Database,
    running: Collection[RunningRule],
    enforce: Iterable[str],
    now: int,
    suspended: Collection[tuple[str, str]] = (),
) -> None:
    """Note what is in force from here on, for replays. A suspended version is in force, but not evaluated."""
    rules = [
        {
            "rule": each.rule.name,
            "hash": each.rule.hash,
            "mode": each.mode,
            "text": each.entry.file.origin.text,
            "source": each.entry.source,
            "scope": _spelt(each.rule.scope),
        }
        for each in running
    ]
    values = {
        "rules": json.dumps(rules),
        "evaluated": json.dumps([each for each in rules if (each["rule"], each["hash"]) not in suspended]),
        "enforce": json.dumps(list(enforce)),
        "seq": take_seq(db),
        "now": now,
    }
    shape = json.dumps([dict.fromkeys(("rule", "hash", "mode", "text", "source", "scope"), "VARCHAR")])
    used = f"(SELECT unnest(from_json($rules, '{shape}'), recursive := true)) used"
    for step in (
        f"""INSERT INTO rule_versions (rule, hash, text, first_run_us, served_us, has_served)
            SELECT rule, hash, text, $now, 0, false FROM {used} ANTI JOIN rule_versions USING (rule, hash)""",
        f"""UPDATE rule_versions v
            SET text = used.text, source = used.source, scope = used.scope,
                active_seq = if(mode = 'active', $seq, active_seq)
            FROM {used} WHERE (v.rule, v.hash) = (used.rule, used.hash)""",
        """INSERT INTO rulesets (seq, time_us, rules, enforce, holds_carry_cooldowns) SELECT $seq, $now,
               from_json($evaluated, '[{"rule": "VARCHAR", "hash": "VARCHAR", "mode": "VARCHAR"}]'),
               $enforce::JSON::VARCHAR[], true""",
    ):
        run(db, step, values)


def note_error(db: Database, version: tuple[str, str], event_id: str, now: int) -> None:
    query = "UPDATE rule_versions SET error_us = ?, error_event = ? WHERE rule = ? AND hash = ?"
    db.execute(query, [now, event_id, *version])


def latest_errors(db: Database, since: int) -> dict[tuple[str, str], tuple[int, str]]:
    """For each version that has given an error on a live event since then, the latest one's time and id."""
    query = "SELECT rule, hash, error_us, error_event FROM rule_versions WHERE error_us >= ?"
    return {(row[0], row[1]): (row[2], row[3]) for row in db.execute(query, [since]).fetchall()}


def add_service_time(db: Database, running: Iterable[RunningRule], elapsed: int, shadow_period: int) -> None:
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


def served_versions(db: Database, period: int) -> set[tuple[str, str]]:
    """Those that have run for a whole shadow period."""
    query = "SELECT rule, hash FROM rule_versions WHERE has_served OR ($period > 0 AND served_us >= $period)"
    return set(run(db, query, {"period": period}).fetchall())


def note_served(db: Database, versions: Iterable[tuple[str, str]]) -> None:
    """They have served their shadow period elsewhere."""
    for version in versions:
        db.execute("UPDATE rule_versions SET has_served = true WHERE rule = ? AND hash = ?", version)


class StoredVersion(NamedTuple):
    """A rule version that the service has run: its text, when it first ran, and for how long."""

    rule: str
    hash: str
    text: str
    first_run: int
    served: int
    scope: str

    def load(self) -> RuleFile:
        return _loaded(f"{self.rule}.toml", self.text, self.scope)


def stored_versions(db: Database, only: tuple[str, str] | None = None) -> list[StoredVersion]:
    chosen = "WHERE rule = ? AND hash = ?" if only else ""
    query = (
        f"SELECT rule, hash, text, first_run_us, served_us, scope FROM rule_versions {chosen} ORDER BY ALL"
    )
    return [StoredVersion(*row) for row in db.execute(query, only).fetchall()]


def rulesets_with(db: Database, version: tuple[str, str]) -> list[tuple[int, Mode, list[str], bool]]:
    """The seq of each, the version's mode, the enforce list, and whether holds carried cooldowns then."""
    return db.execute(_IN_FORCE, version).fetchall()


def enforce_list_at(db: Database, seq: int) -> Sequence[str]:
    return scalar(db, "SELECT arg_max(enforce, seq) FROM rulesets WHERE seq < $seq", {"seq": seq}) or ()


def last_enforce_list(db: Database) -> tuple[str, ...]:
    return tuple(scalar(db, "SELECT arg_max(enforce, seq) FROM rulesets") or ())


def last_armed(db: Database) -> int:
    """When the rules in force last changed."""
    return int(scalar(db, "SELECT coalesce(max(time_us), 0) FROM rulesets"))


def armed_times(db: Database, seq: int) -> tuple[int | None, int | None]:
    """When rules were first put in force, and when last up to `seq`. Two stores differ in these."""
    query = f"SELECT arg_min(time_us, seq), arg_max(time_us, seq) FILTER (seq <= {seq:d}) FROM rulesets"
    return db.execute(query).fetchall()[0]


def first_enforced_by_name(db: Database, name: str) -> str | None:
    """The hash of the first version that was active since the enforce list has had this bare name."""
    return next((found for (found,) in run(db, _FIRST_UNDER_ENTRY, {"name": name}).fetchall()), None)
