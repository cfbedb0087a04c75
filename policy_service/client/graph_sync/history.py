"""What has happened on the default branch since the cursor."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise

from pygit2 import Commit, Oid, Repository
from pygit2.enums import SortMode

from aggregates.text import clipped
from aggregates.times import SECOND
from fleet_memory.facts.anchors.spans import follow, history_of
from fleet_memory.synced.records import Advance, Cursor, File, Manifest, Relocation, Revert, Span, Step
from policy_service.client.graph_sync.manifests import is_manifest, read_manifest
from policy_service.client.graph_sync.trees import changed_files, changes, lines_of, text_of

MAX_STEPS = 200
"""The commits of one sync that are followed one by one. Those before them count as one."""

_REVERTS = re.compile(rb"^\s*This reverts commit ([0-9a-f]{7,64})\b", re.MULTILINE)
_LATEST_SECOND = 2**33


def read_advance(repository: Repository, tip: Commit, cursor: Cursor, warnings: list[str]) -> Advance:
    old = repository[cursor.commit].peel(Commit) if cursor.commit and cursor.commit in repository else None
    written, removed = changed_files(old, tip)
    advance = Advance(commit=str(tip.id), at_us=_time(tip), whole=old is None, removed=removed)
    for path, blob in written.items():
        text = text_of(repository, blob)
        advance.files.append(File(path=path, blob=str(blob), lines=len(lines_of(text))))
        if is_manifest(path) and text is not None:
            try:
                advance.manifests.append(Manifest(path=path, versions=read_manifest(path, text)))
            except ValueError as error:
                cause = clipped(str(error).partition("\n")[0], 200)
                warnings.append(f"{path} cannot be read, so its dependencies stay as they were: {cause}")
    advance.reverts = _reverts(repository, tip, old)
    if old:
        advance.dropped = [str(commit.id) for commit in _only_in(repository, old, tip)]
        along = [tip] if advance.dropped else list(_only_in(repository, tip, old, first_parents=True))
        advance.steps = [
            Step(commit=str(after.id), changes=list(changes(repository, before, after)))
            for before, after in pairwise([old, *reversed(along[:MAX_STEPS])])
        ]
        advance.relocations = list(_relocations(repository, old, written, advance.steps, cursor.spans))
    return advance


def _only_in(
    repository: Repository, tip: Commit, other: Commit | None, *, first_parents: bool = False
) -> Iterator[Commit]:
    """Newest first."""
    walk = repository.walk(tip.id, SortMode.TOPOLOGICAL)
    if other:
        walk.hide(other.id)
    if first_parents:
        walk.simplify_first_parent()
    return iter(walk)


def _reverts(repository: Repository, tip: Commit, old: Commit | None) -> list[Revert]:
    named = []
    for commit in _only_in(repository, tip, old):
        for name in dict.fromkeys(_REVERTS.findall(commit.raw_message)):
            with suppress(KeyError, ValueError):
                named.append((commit, repository[name.decode()].id))
    landed = _landings(repository, tip) if named else {}
    return [
        Revert(
            commit=str(commit.id),
            target=str(target),
            landed="" if landed[target] == landed[commit.id] else str(landed[target]),
            at_us=_time(commit),
        )
        for commit, target in named
        if target in landed
    ]


def _landings(repository: Repository, tip: Commit) -> dict[Oid, Oid]:
    """For each commit, the one that brought it to the branch: itself, or a merge."""
    parents = {commit.id: commit.parent_ids for commit in _only_in(repository, tip, None)}
    landed: dict[Oid, Oid] = {}
    for landing in reversed([commit.id for commit in _only_in(repository, tip, None, first_parents=True)]):
        waiting = [landing]
        while waiting:
            if (commit := waiting.pop()) not in landed:
                landed[commit] = landing
                waiting += parents.get(commit, [])
    return landed


def _relocations(
    repository: Repository, old: Commit, written: dict[str, Oid], steps: Sequence[Step], spans: Sequence[Span]
) -> Iterator[Relocation]:
    """A diff shows lines that were cut and pasted as deleted, so those are looked for by their text."""
    history = history_of(steps)
    for span in spans:
        trail = follow(span, history)
        if trail.changed_by and trail.span.path in written and span.path in old.tree:
            before = lines_of(text_of(repository, old.tree[span.path].id))
            after = lines_of(text_of(repository, written[trail.span.path]))
            block = before[span.first - 1 : span.last]
            if block and len(_starts(block, before)) == len(found := _starts(block, after)) == 1:
                yield Relocation(span=span, first=found[0])


def _starts(block: list[bytes], lines: list[bytes]) -> list[int]:
    return [
        at + 1 for at, line in enumerate(lines) if line == block[0] and lines[at : at + len(block)] == block
    ]


def _time(commit: Commit) -> int:
    """A committer may write any time."""
    return max(0, min(commit.commit_time, _LATEST_SECOND)) * SECOND
