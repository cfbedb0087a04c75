"""What has happened on the default branch since the cursor: to its files, and to its dependencies."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise

from pygit2 import Blob, Commit, DiffFile, Oid, Patch, Repository
from pygit2.enums import DeltaStatus, DiffFind, DiffOption, FileMode, SortMode

from fleet_memory.facts.anchor_checks import follow, history_of
from fleet_memory.graph.synced.records import (
    Advance,
    File,
    FileChange,
    Hunk,
    LineSpan,
    Manifest,
    Relocation,
    Revert,
    SyncCursor,
    SyncedStep,
)
from harness_policy.text import clipped
from harness_policy.times import SECOND
from policy_service.workflows.graph_sync.manifests import (
    is_manifest,
    read_manifest,
)

MAX_TEXT_BYTES = 2 * 2**20


def text_of(repository: Repository, blob: Oid) -> bytes | None:
    """None for a file that is binary, or too large to follow by line."""
    found = repository[blob].peel(Blob)
    return None if found.size > MAX_TEXT_BYTES or found.is_binary else found.data


def lines_of(text: bytes | None) -> list[bytes]:
    """As git counts them."""
    return text.removesuffix(b"\n").split(b"\n") if text else []


def changed_files(old: Commit | None, new: Commit) -> tuple[dict[str, Oid], list[str]]:
    """The blobs that are new at their paths, and the paths that are gone."""
    diff = old.tree.diff_to_tree(new.tree) if old else new.tree.diff_to_tree(swap=True)
    written, gone = {}, []
    for delta in diff.deltas:
        if delta.status == DeltaStatus.DELETED:
            gone.append(_path(delta.old_file))
        else:
            written[_path(delta.new_file)] = delta.new_file.id
    written.pop("", None)
    return written, [path for path in gone if path]


def changes(repository: Repository, old: Commit, new: Commit) -> Iterator[FileChange]:
    diff = old.tree.diff_to_tree(new.tree)
    diff.find_similar(DiffFind.FIND_RENAMES)
    for delta in diff.deltas:
        if delta.status == DeltaStatus.ADDED or not (path := _path(delta.old_file)):
            continue
        if delta.status == DeltaStatus.DELETED or not (new_path := _path(delta.new_file)):
            yield FileChange(path=path, new_path="")
            continue
        hunks = _hunks(repository, delta.old_file.id, delta.new_file.id)
        yield FileChange(path=path, new_path=new_path, hunks=hunks or [], opaque=hunks is None)


def _hunks(repository: Repository, old: Oid, new: Oid) -> list[Hunk] | None:
    if old == new:
        return []
    before, after = text_of(repository, old), text_of(repository, new)
    if before is None or after is None:
        return None
    # A last line does not change by gaining its line end.
    before, after = (text and text.removesuffix(b"\n") + b"\n" for text in (before, after))
    patch = Patch.create_from(before, after, flag=DiffOption.INDENT_HEURISTIC, context_lines=0)
    # For an insertion, git names the line before it.
    return [
        Hunk(start=hunk.old_start + (not hunk.old_lines), removed=hunk.old_lines, added=hunk.new_lines)
        for hunk in patch.hunks
    ]


def _path(file: DiffFile) -> str:
    """Empty for what no anchor can name: a submodule, or a path that is not UTF-8."""
    with suppress(UnicodeDecodeError):
        if file.mode != FileMode.COMMIT:
            return file.raw_path.decode()
    return ""


MAX_STEPS = 200
"""The commits of one sync that are followed one by one. Those before them count as one."""

_REVERTS = re.compile(rb"^\s*This reverts commit ([0-9a-f]{7,64})\b", re.MULTILINE)
_LATEST_SECOND = 2**33


def read_advance(repository: Repository, tip: Commit, cursor: SyncCursor, warnings: list[str]) -> Advance:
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
            SyncedStep(commit=str(after.id), changes=list(changes(repository, before, after)))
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
    repository: Repository,
    old: Commit,
    written: dict[str, Oid],
    steps: Sequence[SyncedStep],
    spans: Sequence[LineSpan],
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
