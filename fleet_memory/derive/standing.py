"""Whether a session has a new failure outstanding in a checkout, which is an event's `standing`.

It follows from the session's own observations and from other sessions' earlier failures, so the increment and
attribution get the same. A failure is old, and never counts, if another session had it first, if this one had
it both before and after its edits or with its changes stashed, or if the person has answered its refusal.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from fleet_memory.agents.observation import Observation
from fleet_memory.calls.call import PUBLISHING
from harness_policy.store.sql import Database, columns, run, stage
from harness_policy.times import DAY, HOUR

_OLD_FOR = 7 * DAY
_RED_FOR = 12 * HOUR
_COMPILERS = ("go build", "go vet", "cargo build", "cargo check", "dotnet build", "swift build")
"""Tests that pass have been through these."""


class _Step(NamedTuple):
    """What matters here of an observation. They sort as the journal has them."""

    at_us: int
    type: str
    id: str
    repo: str
    checkout: str
    mark: str
    action: str
    result: str
    digest: str
    flags: Collection[str]
    changed_paths: Collection[str]
    stash: str
    check: str
    failed_sorts: Collection[str]
    passed_sorts: Collection[str]
    failures: Collection[str]


_MATTERS = """(mark = 'user-message' OR type = 'tool' AND ("check" <> '' OR stash <> '' OR changed_paths <> []
    OR result = 'denied' OR list_contains(flags, 'code-edit')))"""
_SIGHTED = """
    SELECT failure, repo, coalesce(root, "session"), at_us FROM (
        SELECT unnest(failures) AS failure, repo, "session", at_us FROM observations
        WHERE at_us BETWEEN $since AND $until AND failure_digest <> ''
    ) LEFT JOIN subagents USING ("session") WHERE failure IN (SELECT unnest($failures::JSON::VARCHAR[]))"""

WITH_LATER_FAILURES = """
    INSERT INTO stale_sessions
    WITH failed AS (
        SELECT unnest(failures) AS failure, coalesce(root, "session") AS "session", at_us
        FROM observations LEFT JOIN subagents USING ("session")
        WHERE failure_digest <> '' AND at_us >= $earliest
    )
    SELECT later."session", min(later.at_us), NULL
    FROM (FROM failed JOIN due_sessions USING ("session") WHERE at_us >= since) earlier
    JOIN failed later ON later.failure = earlier.failure AND later.at_us > earlier.at_us
        AND later."session" <> earlier."session"
    GROUP BY ALL"""
"""Marks the sessions whose failures those of `due_sessions` may show to be old."""

_Sightings = Mapping[tuple[str, str], list[tuple[str, int]]]
"""By failure and repo, the sessions that had it, and when."""


class _Red(NamedTuple):
    at_us: int
    check: str
    failures: frozenset[str]


@dataclass
class _Checkout:
    """One session's state in one checkout."""

    red: dict[str, _Red] = field(default_factory=dict)
    """By sort."""
    stashed: dict[str, _Red] = field(default_factory=dict)
    is_bare: bool = False
    """The session's changes are in the stash."""
    is_edited: bool = False
    was_refused: bool = False
    unedited: dict[str, str] = field(default_factory=dict)
    """The failures from before the first edit, each with the digest of its call."""
    old: set[str] = field(default_factory=set)

    def hear_person(self) -> None:
        if self.was_refused:
            self.old.update(*(each.failures for each in self.red.values()))
            self.red, self.was_refused = {}, False

    def take(self, step: _Step) -> None:
        if step.result == "denied":
            self.was_refused |= bool(self.red) and not PUBLISHING.isdisjoint(step.flags)
            return
        if _edits(step):
            self.is_edited, self.is_bare = True, False
        if step.stash in ("push", "around"):
            self.stashed, self.red, self.is_bare = self.stashed | self.red, {}, True
        elif step.stash == "pop":
            self._pop()
        self._check(step)
        if step.stash == "around":
            self._pop()
        self.red = {
            sort: each
            for sort, each in self.red.items()
            if step.at_us - each.at_us < _RED_FOR and not (each.failures and each.failures <= self.old)
        }
        self.was_refused &= bool(self.red)

    def _pop(self) -> None:
        self.red, self.stashed, self.is_bare = self.stashed | self.red, {}, False

    def _check(self, step: _Step) -> None:
        if self.is_bare:
            self.old.update(step.failures)
            for sort in step.failed_sorts:
                # Where either run names no failure, that both fail is all that can be known.
                had = self.stashed.get(sort)
                if had and not (_are_named(had.failures) and _are_named(_telling(step, sort))):
                    self.old.update(self.stashed.pop(sort).failures)
            return
        if step.passed_sorts and not step.failed_sorts:
            self.unedited = {each: call for each, call in self.unedited.items() if call != step.digest}
        self.red = {
            sort: each
            for sort, each in self.red.items()
            if sort not in step.passed_sorts
            and not (each.check in _COMPILERS and "test" in step.passed_sorts)
        }
        if self.is_edited:
            self.old.update(self.unedited.keys() & step.failures)
        else:
            self.unedited |= dict.fromkeys(step.failures, step.digest)
        self.red |= {sort: _Red(step.at_us, step.check, _telling(step, sort)) for sort in step.failed_sorts}


def _edits(step: _Step) -> bool:
    if step.action == "edit" and step.result == "failed":
        return False
    return "code-edit" in step.flags or (step.action == "exec" and bool(step.changed_paths))


def _telling(step: _Step, sort: str) -> frozenset[str]:
    """The failures that are named, or else the summary."""
    own = [each for each in step.failures if each.startswith(sort)]
    return frozenset([each for each in own if ":" in each] or own)


def _are_named(failures: Iterable[str]) -> bool:
    return any(":" in each for each in failures)


def _follow(session: str, steps: list[_Step], sightings: _Sightings) -> dict[str, str]:
    """By id, the standing after each check and stash, and after a prompt that changes it."""
    checkouts: defaultdict[str, _Checkout] = defaultdict(_Checkout)
    standings, met = {}, set()
    for step in sorted(steps, key=lambda each: each[:3]):
        here = checkouts[step.checkout]
        if step.mark:
            if here.was_refused:
                standings[step.id] = "clear"
            for each in checkouts.values():
                each.hear_person()
            continue
        for failure in step.failures:
            if (key := (failure, step.repo)) not in met and any(
                other != session and 0 < step.at_us - at <= _OLD_FOR for other, at in sightings.get(key, ())
            ):
                here.old.add(failure)
            met.add(key)
        here.take(step)
        if step.check or step.stash:
            standings[step.id] = "red" if here.red else "clear"
    return standings


def _standings(db: Database, steps: Mapping[str, list[_Step]]) -> dict[str, str]:
    failed = [step for own in steps.values() for step in own if step.failures]
    sightings = defaultdict(list)
    if failed:
        values = {
            "since": min(step.at_us for step in failed) - _OLD_FOR,
            "until": max(step.at_us for step in failed),
            "failures": json.dumps([*{each for step in failed for each in step.failures}]),
        }
        for failure, repo, session, at in run(db, _SIGHTED, values).fetchall():
            sightings[failure, repo].append((session, at))
    return {
        name: standing
        for session, own in steps.items()
        for name, standing in _follow(session, own, sightings).items()
    }


def stage_standings(db: Database, seen: str) -> None:
    """Make the temporary table `standings`. `seen` is the SQL for observations under their root sessions."""
    steps = defaultdict(list)
    query = f"""SELECT "session", {columns(_Step._fields)} FROM {seen} WHERE {_MATTERS}
                AND "session" IN (SELECT "session" FROM {seen} WHERE "check" <> '' OR stash <> '')"""
    for session, *fields in db.execute(query).fetchall():
        steps[session].append(_Step(*fields))
    rows = [{"id": name, "standing": standing} for name, standing in _standings(db, steps).items()]
    stage(db, "standings", rows, {"id": "VARCHAR", "standing": "VARCHAR"})


def standings_of(
    db: Database, session: str, new: Collection[Observation], aliases: Mapping[str, str]
) -> dict[str, str]:
    """By id, for observations of a root session that are not stored yet."""
    new = [each for each in new if each.type == "tool" or each.mark == "user-message"]
    if not any(each.check or each.stash or each.mark for each in new):
        return {}
    query = f"""SELECT {columns(_Step._fields)} FROM observations WHERE {_MATTERS} AND "session" IN (
                    SELECT $session UNION ALL SELECT "session" FROM subagents WHERE root = $session)"""
    steps = [_Step(*row) for row in run(db, query, {"session": session}).fetchall()]
    for each in new:
        step = _Step(*(getattr(each, name) for name in _Step._fields))
        steps.append(step._replace(repo=aliases.get(each.repo, each.repo)))
    return _standings(db, {session: steps})
