"""Tying anchors to the synced branch, and following them through its commits. Write inside `admitting`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from fleet_memory.agents.table import AGENTS
from fleet_memory.facts.anchor import Anchor, anchors_of, set_anchors
from fleet_memory.facts.fact import NOT_ENDED
from fleet_memory.facts.store import count_commits, end_fact, make_suspect
from fleet_memory.graph.synced.records import Advance, FileChange, Hunk, LineSpan, SyncedStep, dependency_name
from fleet_memory.graph.synced.tables import (
    agent_version,
    dependency_versions,
    merge_commits,
    release,
    reversals,
    synced_file,
    synced_repo,
)
from fleet_memory.ingest.editions import transcripts_read_by
from harness_policy.errors import RefusedError, did_you_mean
from harness_policy.models import Model
from harness_policy.store.sql import Database
from harness_policy.text import clipped, counted, printable

History = list[tuple[str, Mapping[str, FileChange]]]
"""Each step's commit, with its changes by their old paths."""


@dataclass(frozen=True)
class Trail:
    """What a series of commits did to a span of lines."""

    span: LineSpan
    """Where it is now; for changed lines, what stands in their place. A deleted file has no path."""
    commits: frozenset[str]
    """Those that touched the file."""
    changed_by: str
    """The first commit that changed the lines themselves, or ""."""


def history_of(steps: Sequence[SyncedStep]) -> History:
    return [(step.commit, {change.path: change for change in step.changes}) for step in steps]


def follow(span: LineSpan, history: History) -> Trail:
    path, first, last, commits, changed_by = span.path, span.first, span.last, set(), ""
    for commit, changes in history:
        if change := changes.get(path):
            commits.add(commit)
            path = change.new_path
            if not path or change.opaque or any(_cuts(hunk, first, last) for hunk in change.hunks):
                changed_by = changed_by or commit
            first, last = _moved(first, change.hunks, to_end=False), _moved(last, change.hunks, to_end=True)
            last = max(first, last)
    return Trail(LineSpan(path=path, first=first, last=last), frozenset(commits), changed_by)


def _cuts(hunk: Hunk, first: int, last: int) -> bool:
    """Lines put in just before or just after a span leave it whole."""
    return hunk.start <= last and hunk.start + hunk.removed > first


def _moved(line: int, hunks: Sequence[Hunk], *, to_end: bool) -> int:
    """A line that was replaced goes to the start or the end of its replacement."""
    shift = 0
    for hunk in hunks:
        if line < hunk.start:
            break
        if line < hunk.start + hunk.removed:
            return hunk.start + shift + (hunk.added - 1 if to_end else 0)
        shift += hunk.added - hunk.removed
    return line + shift


def resolve_anchor(db: Database, anchor: Anchor) -> Anchor:
    """A `Resolver`. What could never be checked is refused, since time does not age an anchored fact."""
    try:
        if anchor.kind == "agent":
            return _agent(db, anchor)
        if (synced := synced_repo(db, anchor.repo)) is None:
            raise RefusedError(
                f"{printable(anchor.repo)} has not been synced; leave the anchor out, or add the repo to "
                "policy.toml as [graph.repo.NAME] and run `harness graph sync`"
            )
        resolve = {"dependency": _dependency, "pull_request": _pull}.get(anchor.kind, _file)
        where = f"{printable(synced.branch)} as last synced ({synced.commit[:12]})"
        return replace(resolve(db, anchor, where), commit=synced.commit)
    except RefusedError as error:
        raise RefusedError(f'the anchor "{clipped(str(anchor), 200)}" does not resolve: {error}') from None


def _file(db: Database, anchor: Anchor, where: str) -> Anchor:
    if (file := synced_file(db, anchor.repo, anchor.name)) is None:
        raise RefusedError(f"there is no such file on {where}; give its path from the repository's root")
    blob, lines = file
    if anchor.last_line > lines:
        size = f"has {counted(lines, 'line')}" if lines else "is empty, binary or too large to follow by line"
        raise RefusedError(f"on {where} the file {size}")
    return replace(anchor, version=blob)


def _dependency(db: Database, anchor: Anchor, where: str) -> Anchor:
    name, versions = dependency_name(*anchor.name.split("/", 1)), dependency_versions(db, anchor.repo)
    if name not in versions:
        hint = printable(did_you_mean(name, versions)) or "; the ecosystems are go, npm and pypi"
        raise RefusedError(f"no manifest on {where} names it{hint}")
    if anchor.version and _bare(anchor.version) != _bare(versions[name]):
        raise RefusedError(f"{where} has {printable(versions[name])}; give that version, or none")
    return replace(anchor, name=name, version=versions[name])


def _bare(version: str) -> str:
    return version.lstrip("=^~v")


def _pull(db: Database, anchor: Anchor, _: str) -> Anchor:
    number, merged = int(anchor.name), merge_commits(db, anchor.repo)
    if number not in merged:
        raise RefusedError(
            "no such pull request has been synced; that takes a forge and `harness graph sync`"
        )
    for reversal in reversals(db, anchor.repo):
        if reversal.pull == number and reversal.holds:
            raise RefusedError(f"it was reverted by {reversal.commit[:12]}")
    return replace(anchor, version=merged[number])


def _agent(db: Database, anchor: Anchor) -> Anchor:
    if anchor.name not in AGENTS:
        raise RefusedError(f"versions are known only for {' and '.join(AGENTS)}")
    running = agent_version(anchor.name, transcripts_read_by(db, anchor.name))
    version = anchor.version or running
    if not release(version):
        raise RefusedError(f"its version is not known; write agent:{anchor.name}@VERSION")
    if release(running) > release(version):
        raise RefusedError(f"the fleet already runs {running}; give that version, or none")
    return replace(anchor, version=version)


class FactOutcome(Model):
    """What a check of its anchors did to a fact."""

    fact: str
    outcome: Literal["moved", "suspect", "ended"]
    detail: str


class _AnchorCheck(NamedTuple):
    anchor: Anchor
    """As it is to be kept."""
    changed: str = ""
    """What has changed under it, if anything."""
    commits: frozenset[str] = frozenset()


def anchored_spans(db: Database, repo: str) -> list[LineSpan]:
    anchors = (anchor for each in _anchors_by_fact(db, "repo = ?", repo).values() for anchor in each)
    places = {(each.name, each.first_line, each.last_line) for each in anchors if each.kind == "span"}
    return [LineSpan(path=path, first=first, last=last) for path, first, last in sorted(places)]


def end_reverted(db: Database, repo: str, now: int) -> list[FactOutcome]:
    reverted = {str(each.pull): each.commit for each in reversals(db, repo) if each.holds}
    outcomes = []
    for fact, anchors in _anchors_by_fact(db, "repo = ? AND kind = 'pull_request'", repo).items():
        for anchor in anchors:
            if anchor.kind == "pull_request" and anchor.name in reverted:
                detail = f"pull request {anchor.name} was reverted by {reverted[anchor.name][:12]}"
                if end_fact(db, fact, "reverted", now, detail):
                    outcomes.append(FactOutcome(fact=fact, outcome="ended", detail=detail))
    return outcomes


def follow_advance(db: Database, repo: str, advance: Advance, now: int) -> list[FactOutcome]:
    """A suspect fact's anchors are followed too, so that it can be renewed where they now are."""
    branch, outcomes = _Branch(db, repo, advance), []
    for fact, anchors in _anchors_by_fact(db, "repo = ?", repo).items():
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
    anchored = _anchors_by_fact(db, "kind = ?", "agent")
    agents = [(fact, each) for fact, anchors in anchored.items() for each in anchors if each.kind == "agent"]
    running = {
        name: agent_version(name, transcripts_read_by(db, name))
        for name in {anchor.name for _, anchor in agents}
    }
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

    def check(self, anchor: Anchor) -> _AnchorCheck:
        if anchor.kind == "dependency" and (version := self._versions.get(anchor.name)) != anchor.version:
            return _AnchorCheck(anchor, f"{anchor} is now {version}" if version else f"{anchor} was removed")
        if anchor.kind == "pull_request" and self._merged.get(int(anchor.name)) in self._advance.dropped:
            return _AnchorCheck(anchor, f"a force push took pull request {anchor.name} off the branch")
        if anchor.kind in ("file", "span") and (self._advance.whole or anchor.name in self._affected):
            return self._in_file(anchor)
        return _AnchorCheck(anchor)

    def _in_file(self, anchor: Anchor) -> _AnchorCheck:
        was = LineSpan(path=anchor.name, first=anchor.first_line, last=anchor.last_line)
        trail = follow(was, self._history)
        path = trail.span.path or anchor.name  # it may have been deleted and brought back
        if (file := synced_file(self._db, anchor.repo, path)) is None:
            return _AnchorCheck(anchor, f"{anchor.name} was deleted", trail.commits)
        blob, lines = file
        kept = replace(anchor, name=path, version=blob, commit=self._advance.commit)
        if blob == anchor.version:
            return _AnchorCheck(kept, "", trail.commits)
        changed = f"{anchor} changed" + (f" in {trail.changed_by[:12]}" if trail.changed_by else "")
        if anchor.kind == "file" or not trail.commits:
            return _AnchorCheck(kept, f"{anchor} changed", trail.commits)
        first, last = (max(1, min(line, lines)) for line in (trail.span.first, trail.span.last))
        found = next((each.first for each in self._advance.relocations if each.span == was), 0)
        if found:
            first, last = found, found + was.last - was.first
        is_whole = found or not trail.changed_by
        return _AnchorCheck(
            replace(kept, first_line=first, last_line=last), "" if is_whole else changed, trail.commits
        )


def _anchors_by_fact(db: Database, condition: str, value: str) -> dict[str, list[Anchor]]:
    """All the anchors of each fact, unless ended, that has one which meets `condition`."""
    query = f"""SELECT id FROM facts
                WHERE {NOT_ENDED} AND id IN (SELECT fact FROM fact_anchors WHERE {condition}) ORDER BY id"""
    return anchors_of(db, [fact for (fact,) in db.execute(query, [value]).fetchall()])
