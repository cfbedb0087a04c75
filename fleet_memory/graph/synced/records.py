"""What `harness graph sync` hands to the store. Times are the source's, in microseconds."""

import re

from harness_policy.models import Model


class LineSpan(Model):
    """A range of lines in a file."""

    path: str
    first: int
    last: int


class SyncCursor(Model):
    """How far a repo has been synced."""

    commit: str = ""
    """Empty before the first sync."""
    pulls_us: int = 0
    spans: list[LineSpan] = []
    """The lines at `commit` that facts are anchored to."""


class File(Model):
    """A file on the default branch."""

    path: str
    blob: str
    lines: int


class Manifest(Model):
    """A file that declares dependencies."""

    path: str
    versions: dict[str, str]
    """By `<ecosystem>/<module>`."""


class Hunk(Model):
    """`removed` lines from line `start` gave way to `added` lines. With none removed, they precede it."""

    start: int
    removed: int
    added: int


class FileChange(Model):
    """What a commit did to a file that was there before."""

    path: str
    new_path: str
    """Empty if it was deleted."""
    hunks: list[Hunk] = []
    """In order, numbered as in the old file."""
    opaque: bool = False
    """Its content changed, and cannot be compared by line."""


class SyncedStep(Model):
    """One commit along the default branch. A merge is one, and so is a rewrite of the history."""

    commit: str
    changes: list[FileChange]


class Relocation(Model):
    """The text of an anchored span stands exactly once in its file, both before and now."""

    span: LineSpan
    first: int


class Revert(Model):
    """A commit that reverts another."""

    commit: str
    target: str
    landed: str
    """The commit that brought `target` to the default branch. Empty if that also brought the revert."""
    at_us: int


class Advance(Model):
    """How the default branch got from the cursor's commit to this one."""

    commit: str
    at_us: int
    whole: bool = False
    """The cursor's commit is unknown to git, so `files` and `reverts` list all that there are."""
    files: list[File] = []
    removed: list[str] = []
    manifests: list[Manifest] = []
    """Those among `files` that could be read. The others keep their dependencies."""
    steps: list[SyncedStep] = []
    relocations: list[Relocation] = []
    reverts: list[Revert] = []
    dropped: list[str] = []
    """Commits that a force push took off the branch."""


class PullReview(Model):
    """A review of a pull request."""

    reviewer: str
    state: str
    at_us: int


class PullRequest(Model):
    """A pull request, as its forge reports it."""

    number: int
    branch: str
    created_us: int
    updated_us: int
    merge_commit: str = ""
    merged_us: int = 0
    reverts: int = 0
    reviews: list[PullReview] = []


class RepoUpdate(Model):
    """What is new in one repo since its cursor."""

    repo: str
    branch: str
    previous: str
    """The cursor's commit, which `advance` starts from."""
    advance: Advance | None = None
    pulls: list[PullRequest] = []


def dependency_name(ecosystem: str, module: str) -> str:
    """One spelling for each dependency."""
    return f"{ecosystem}/{re.sub(r'[-_.]+', '-', module).lower() if ecosystem == 'pypi' else module}"
