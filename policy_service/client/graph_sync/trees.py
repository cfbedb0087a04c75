"""Comparing two commits' trees: their files, and the lines that changed."""

from collections.abc import Iterator
from contextlib import suppress

from pygit2 import Blob, Commit, DiffFile, Oid, Patch, Repository
from pygit2.enums import DeltaStatus, DiffFind, DiffOption, FileMode

from fleet_memory.synced.records import Change, Hunk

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


def changes(repository: Repository, old: Commit, new: Commit) -> Iterator[Change]:
    diff = old.tree.diff_to_tree(new.tree)
    diff.find_similar(DiffFind.FIND_RENAMES)
    for delta in diff.deltas:
        if delta.status == DeltaStatus.ADDED or not (path := _path(delta.old_file)):
            continue
        if delta.status == DeltaStatus.DELETED or not (new_path := _path(delta.new_file)):
            yield Change(path=path, new_path="")
            continue
        hunks = _hunks(repository, delta.old_file.id, delta.new_file.id)
        yield Change(path=path, new_path=new_path, hunks=hunks or [], opaque=hunks is None)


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
