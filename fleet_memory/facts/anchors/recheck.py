"""What a sync does to anchored facts. Call these inside `admitting`, after the synced tables' update."""

from collections import defaultdict
from dataclasses import replace
from typing import Literal, NamedTuple

from aggregates.model import Model
from aggregates.sql import Database
from fleet_memory.facts.anchor import Anchor, set_anchors
from fleet_memory.facts.anchors.spans import follow, history_of
from fleet_memory.facts.changes import count_commits, end_fact, make_suspect
from fleet_memory.facts.fact import STANDING
from fleet_memory.synced.agents import agent_version, release
from fleet_memory.synced.records import Advance, Span
from fleet_memory.synced.state import dependency_versions, merge_commits, reversals, synced_file


class FactOutcome(Model):
    fact: str
    outcome: Literal["moved", "suspect", "ended"]
    detail: str


class _Finding(NamedTuple):
    anchor: Anchor
    """As it is to be kept."""
    changed: str = ""
    """What has changed under it, if anything."""
    commits: frozenset[str] = frozenset()


def anchored_spans(db: Database, repo: str) -> list[Span]:
    anchors = (anchor for each in _standing(db, "repo = ?", repo).values() for anchor in each)
    places = {(each.name, each.first_line, each.last_line) for each in anchors if each.kind == "span"}
    return [Span(path=path, first=first, last=last) for path, first, last in sorted(places)]


def end_reverted(db: Database, repo: str, now: int) -> list[FactOutcome]:
    reverted = {str(each.pull): each.commit for each in reversals(db, repo) if each.holds}
    outcomes = []
    for fact, anchors in _standing(db, "repo = ? AND kind = 'pull_request'", repo).items():
        for anchor in anchors:
            if anchor.kind == "pull_request" and anchor.name in reverted:
                detail = f"pull request {anchor.name} was reverted by {reverted[anchor.name][:12]}"
                if end_fact(db, fact, "reverted", now, detail):
                    outcomes.append(FactOutcome(fact=fact, outcome="ended", detail=detail))
    return outcomes


def follow_advance(db: Database, repo: str, advance: Advance, now: int) -> list[FactOutcome]:
    """A suspect fact's anchors are followed too, so that it can be renewed where they now are."""
    branch, outcomes = _Branch(db, repo, advance), []
    for fact, anchors in _standing(db, "repo = ?", repo).items():
        findings = [branch.check(anchor) for anchor in anchors]
        kept = [finding.anchor for finding in findings]
        if kept != anchors:
            set_anchors(db, fact, kept)
        changed = "; ".join(finding.changed for finding in findings if finding.changed)
        commits = {commit for finding in findings for commit in finding.commits}
        moves = [
            f"{old} is now {new}" for old, new in zip(anchors, kept, strict=True) if str(old) != str(new)
        ]
        doubted = bool(changed) and make_suspect(db, fact, "anchor_changed", now, changed)
        if commits and count_commits(db, fact, len(commits), now):
            doubted, changed = True, "too many commits have touched its files"
        if doubted:
            outcomes.append(FactOutcome(fact=fact, outcome="suspect", detail=changed))
        elif moves and not changed:
            outcomes.append(FactOutcome(fact=fact, outcome="moved", detail="; ".join(moves)))
    return outcomes


def check_agents(db: Database, now: int) -> list[FactOutcome]:
    anchored = _standing(db, "kind = ?", "agent")
    agents = [(fact, each) for fact, anchors in anchored.items() for each in anchors if each.kind == "agent"]
    running = {name: agent_version(db, name) for name in {anchor.name for _, anchor in agents}}
    outcomes = []
    for fact, anchor in agents:
        detail = f"{anchor} is now {running[anchor.name]}"
        is_newer = release(running[anchor.name]) > release(anchor.version)
        if is_newer and make_suspect(db, fact, "anchor_changed", now, detail):
            outcomes.append(FactOutcome(fact=fact, outcome="suspect", detail=detail))
    return outcomes


class _Branch:
    def __init__(self, db: Database, repo: str, advance: Advance) -> None:
        self._db, self._advance, self._history = db, advance, history_of(advance.steps)
        self._versions, self._merged = dependency_versions(db, repo), merge_commits(db, repo)
        self._affected = {*advance.removed, *(file.path for file in advance.files)}
        self._affected.update(path for _, changes in self._history for path in changes)

    def check(self, anchor: Anchor) -> _Finding:
        if anchor.kind == "dependency" and (version := self._versions.get(anchor.name)) != anchor.version:
            return _Finding(anchor, f"{anchor} is now {version}" if version else f"{anchor} was removed")
        if anchor.kind == "pull_request" and self._merged.get(int(anchor.name)) in self._advance.dropped:
            return _Finding(anchor, f"a force push took pull request {anchor.name} off the branch")
        if anchor.kind in ("file", "span") and (self._advance.whole or anchor.name in self._affected):
            return self._in_file(anchor)
        return _Finding(anchor)

    def _in_file(self, anchor: Anchor) -> _Finding:
        was = Span(path=anchor.name, first=anchor.first_line, last=anchor.last_line)
        trail = follow(was, self._history)
        path = trail.span.path or anchor.name  # it may have been deleted and brought back
        if (file := synced_file(self._db, anchor.repo, path)) is None:
            return _Finding(anchor, f"{anchor.name} was deleted", trail.commits)
        blob, lines = file
        kept = replace(anchor, name=path, version=blob, commit=self._advance.commit)
        if blob == anchor.version:
            return _Finding(kept, "", trail.commits)
        changed = f"{anchor} changed" + (f" in {trail.changed_by[:12]}" if trail.changed_by else "")
        if anchor.kind == "file" or not trail.commits:
            return _Finding(kept, f"{anchor} changed", trail.commits)
        first, last = (max(1, min(line, lines)) for line in (trail.span.first, trail.span.last))
        found = next((each.first for each in self._advance.relocations if each.span == was), 0)
        if found:
            first, last = found, found + was.last - was.first
        is_whole = found or not trail.changed_by
        return _Finding(
            replace(kept, first_line=first, last_line=last), "" if is_whole else changed, trail.commits
        )


def _standing(db: Database, condition: str, value: str) -> dict[str, list[Anchor]]:
    """All the anchors of each standing fact that has one which meets `condition`."""
    rows = db.execute(
        f"""SELECT * EXCLUDE ("position") FROM fact_anchors
            WHERE fact IN (SELECT id FROM facts WHERE {STANDING})
                AND fact IN (SELECT fact FROM fact_anchors WHERE {condition})
            ORDER BY fact, "position" """,
        [value],
    ).fetchall()
    anchors = defaultdict(list)
    for fact, *row in rows:
        anchors[fact].append(Anchor(*row))
    return anchors
