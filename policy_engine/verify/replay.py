"""Replaying what was evaluated live, against the journal, the rules and the cooldowns of that time."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from itertools import groupby
from typing import Literal

from aggregates.journal import Span, as_it_was, live_ticks, rewinds, ticks_as_they_were
from aggregates.pruning import pruning
from harness_policy.models import Model
from harness_policy.store.migrations.cleaning import last_cleaned
from harness_policy.store.migrations.erasing import last_erased
from harness_policy.store.sql import Database
from harness_policy.times import NEVER, to_datetime
from policy_engine.evaluation.matches import cooldown_scope, find_matches, target_key, target_of
from policy_engine.evaluation.plan import Plan
from policy_engine.levels import effective_level
from policy_engine.live.allowances import allowed_without_allowance
from policy_engine.live.fire_log import (
    actions_above_their_level,
    fire_decisions,
    fires_as_they_were,
    fires_before,
)
from policy_engine.live.holds import hold_ends
from policy_engine.live.running import rulesets_with, stored_versions
from policy_engine.rules.rule import Rule
from policy_engine.verify.segments import Batch, ReplayPlanner, planning

_READS_WORDS = re.compile(r"\b(?:paths?|programs?|to)\b")


class Difference(Model):
    """A fire that only the log, or only the replay, has."""

    only_in: Literal["log", "replay"]
    rule: str
    hash: str
    at: datetime
    seq: int
    target: str
    mode: str
    level: str
    aggregates: list[bool | int | None]


class Unverified(Model):
    """A rule version whose fires could not all be replayed, and why."""

    rule: str
    hash: str
    until: datetime | None
    """Its fires before this time were not replayed; None for all of them."""
    reason: str


class Unauthorised(Model):
    """A logged fire whose action the operator had not granted."""

    fire_id: str
    reason: str


class Verification(Model):
    """The outcome of comparing the log of live fires with a replay."""

    ok: bool
    rows: int
    ticks: int
    fires: int
    """How many logged fires the replay reproduced."""
    differences: list[Difference]
    unverified: list[Unverified]
    unauthorised: list[Unauthorised] = []


_Fired = tuple[int, str, str, int, str, str, str, tuple[bool | int | None, ...]]
"""Seq, rule, hash, time, key, mode, level and aggregates."""


class _Version:
    """One rule version, from the first time at which its windows are still whole."""

    def __init__(self, db: Database, rule: Rule, pruned_before: int, after: int) -> None:
        self.rule, self._plan = rule, Plan.of(rule.program)
        self.since = pruned_before and pruned_before + max(
            (call.window for call in rule.program.aggregates), default=0
        )
        version = rule.name, rule.hash
        self._in_force = {
            seq: (mode, effective_level(rule.name, rule.hash, rule.level, enforce), holds_carry_cooldowns)
            for seq, mode, enforce, holds_carry_cooldowns in rulesets_with(db, version)
        }
        self._scope = cooldown_scope(rule.target, rule.level)
        self._hold_ends = hold_ends(db, version, NEVER)
        self._last_fires: dict[str, int] = {}
        self._held: dict[str, tuple[int, int]] = {}
        """By key, the time of the latest fire that placed a hold, and that hold's last seq."""
        for time, seq, harness, run, target, held in fires_before(db, version, self.since, after):
            self._last_fires[target] = time
            if held:
                key = target_key(self._scope, {"harness": harness, "run": run})
                self._held[key] = time, self._hold_ends.get(seq, NEVER)

    def batches(self, planner: ReplayPlanner) -> list[Batch]:
        running_in = [each for each in planner.segments if each.ruleset in self._in_force]
        return planner.batches(self._plan, [each for each in running_in if each.until >= self.since])

    def replay(
        self, db: Database, batch: Batch, slices: Sequence[Span], ticks: Mapping[int, int]
    ) -> Iterator[_Fired]:
        """`ticks` gives the seq of each live tick, by its time."""
        rule = self.rule
        for span in slices:
            found = find_matches(db, self._plan, self._scope, span).by_key.items()
            for match, key in sorted((each, key) for key, matches in found for each in matches):
                time = match[0]
                seq = ticks.get(time, 0) if rule.on == "tick" else match[1]
                if time < self.since or not (segment := batch.segment_of(seq)):
                    continue
                mode, level, holds_carry_cooldowns = self._in_force[segment.ruleset]
                target = target_of(self._scope, key)
                holds = bool(key) and mode == "active" and level.holds
                last = self._last_fires.get(target, -NEVER)
                if holds and holds_carry_cooldowns:
                    last, held_until = self._held.get(key, (0, 0))
                    last = last if seq <= held_until else -NEVER
                if time >= last + rule.fire_cooldown:
                    self._last_fires[target] = time
                    if holds:
                        self._held[key] = time, self._hold_ends.get(seq, NEVER)
                    yield seq, rule.name, rule.hash, time, target, mode, level, match[2:]


def verify(db: Database) -> Verification:
    """Call this on a cursor of its own, inside a transaction if the service is running."""
    found = _verify(db, {})
    if found.differences and (cleaned := last_cleaned(db)):
        found = _verify(db, {(each.rule, each.hash): cleaned + 1 for each in found.differences})
    # The replay has derived each fire's mode and level from the enforce list, so actions are held to those.
    unauthorised = [
        Unauthorised(fire_id=fire, reason=reason)
        for fires, reason in (
            (actions_above_their_level(db), "it reached an agent, though it was not listed at that level"),
            (allowed_without_allowance(db), "its call was let through, though no allowance stood"),
        )
        for fire in fires
    ]
    return found.model_copy(update={"ok": found.ok and not unauthorised, "unauthorised": unauthorised})


def _verify(db: Database, cleaned_before: Mapping[tuple[str, str], int]) -> Verification:
    """`cleaned_before` gives, for rule versions, a time before which secrets were taken out of events."""
    pruned_before, last = pruning(db).before, NEVER
    parts = []
    for after, moved_to, moved_by in [*rewinds(db), (0, 0, 0)]:
        with fires_as_they_were(db, last), ticks_as_they_were(db, last):
            parts.append(_verify_between(db, after, last, pruned_before, cleaned_before))
        last = after - 1
        if pruned_before > moved_to:
            pruned_before += moved_by
    differences = [each for part in parts for each in part.differences]
    return Verification(
        ok=not differences,
        rows=sum(part.rows for part in parts),
        ticks=parts[0].ticks,
        fires=sum(part.fires for part in parts),
        differences=sorted(differences, key=lambda each: (each.seq, each.rule)),
        unverified=parts[0].unverified,
    )


def _verify_between(
    db: Database, after: int, last: int, pruned_before: int, cleaned_before: Mapping[tuple[str, str], int]
) -> Verification:
    """The seqs between two rewinds, in which time never went back."""
    versions, unverified = _versions(db, after, pruned_before, cleaned_before)
    with planning(db, after, last) as planner:
        work = [(batch, version) for version in versions.values() for batch in version.batches(planner)]
    ticks = live_ticks(db)
    skipped = {(each.rule, each.hash) for each in unverified if each.until is None}
    logged: list[_Fired] = []
    for seq, name, rule_hash, time, key, mode, level, aggregates in fire_decisions(db):
        version = versions.get((name, rule_hash))
        if seq > after and (name, rule_hash) not in skipped and time >= (version.since if version else 0):
            logged.append((seq, name, rule_hash, time, key, mode, level, tuple(json.loads(aggregates))))
    replayed: list[_Fired] = []
    for seq, due in groupby(sorted(work, key=lambda each: each[0].seq), key=lambda each: each[0].seq):
        with as_it_was(db, seq):
            for batch, due_version in due:
                replayed += due_version.replay(db, batch, planner.within(batch.span), ticks)
    differences = [*_only_in("log", logged, replayed), *_only_in("replay", replayed, logged)]
    return Verification(
        ok=not differences,
        rows=sum(segment.rows for segment in planner.segments),
        ticks=len(ticks),
        fires=len(set(logged) & set(replayed)),
        differences=differences,
        unverified=unverified,
    )


def _versions(
    db: Database, after: int, pruned_before: int, cleaned_before: Mapping[tuple[str, str], int]
) -> tuple[dict[tuple[str, str], _Version], list[Unverified]]:
    versions, unverified, erased_until = {}, [], last_erased(db)
    for stored in stored_versions(db):
        name, rule_hash, first_run, rule = stored.rule, stored.hash, stored.first_run, stored.load().rule
        if rule is None or rule.hash != rule_hash:
            unverified.append(Unverified(rule=name, hash=rule_hash, until=None, reason="it no longer loads"))
            continue
        cleaned = (
            cleaned_before.get((name, rule_hash), 0) if _READS_WORDS.search(rule.program.normalised) else 0
        )
        losses = {
            "its look-back was pruned": pruned_before,
            "secrets that it read were taken out": cleaned,
            "the command text that it read was erased": erased_until + 1
            if erased_until and rule.program.text_fields
            else 0,
        }
        reason = max(losses, key=losses.__getitem__)
        version = versions[name, rule_hash] = _Version(db, rule, losses[reason], after)
        if first_run < version.since:
            until = to_datetime(version.since)
            unverified.append(Unverified(rule=name, hash=rule_hash, until=until, reason=reason))
    return versions, unverified


def _only_in(
    side: Literal["log", "replay"], these: list[_Fired], those: list[_Fired]
) -> Iterator[Difference]:
    for seq, rule, rule_hash, time, key, mode, level, aggregates in (
        Counter(these) - Counter(those)
    ).elements():
        yield Difference(
            only_in=side,
            rule=rule,
            hash=rule_hash,
            at=to_datetime(time),
            seq=seq,
            target=key,
            mode=mode,
            level=level,
            aggregates=list(aggregates),
        )
