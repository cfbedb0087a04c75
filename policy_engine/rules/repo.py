"""The commit that the last sync of a policy repo accepted, and its files, read with no work tree.

One reference in the bare clone records it. A fetch does not move that, so only a sync brings new rules. Its
name is a digest of the remote and the branch, so other settings find no commit.
"""

from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from pygit2 import Blob, Commit, GitError, Object, Repository, Tree
from pygit2.enums import FileMode, RepositoryOpenFlag

from harness_policy.errors import RefusedError
from harness_policy.files import text_of
from policy_engine.rules.source import MAX_FOLDER_RULES, MAX_RULE_BYTES, RepoRules, RuleText, Scope

_NOT_PLAIN = {
    FileMode.LINK: "a symbolic link",
    FileMode.COMMIT: "a submodule",
    FileMode.TREE: "a folder",
    FileMode.BLOB: "a file",
    FileMode.BLOB_EXECUTABLE: "a file",
}


def read_file(repository: Repository, commit: str, path: str, max_bytes: int) -> bytes | None:
    """None if there is nothing at `path`. A link, a submodule or an oversized file is refused."""
    found = _entry(repository, commit, path)
    if found is None:
        return None
    if found.filemode not in (FileMode.BLOB, FileMode.BLOB_EXECUTABLE):
        raise RefusedError(f"it is {_NOT_PLAIN[found.filemode]}; commit a plain file in its place")
    # The header gives the size without unpacking the content.
    if repository.odb.read_header(found.id)[1] > max_bytes:
        raise RefusedError(f"the file is larger than {max_bytes:,} bytes")
    return found.peel(Blob).data


def list_folder(repository: Repository, commit: str, folder: str) -> list[str]:
    """The names directly in `folder`, sorted. A missing folder has none; a link or submodule is refused."""
    found = _entry(repository, commit, folder)
    if found is None:
        return []
    if not isinstance(found, Tree):
        raise RefusedError(f"{folder} is {_NOT_PLAIN[found.filemode]}; commit a plain folder in its place")
    return sorted((entry.raw_name or b"").decode(errors="replace") for entry in found)


def _entry(repository: Repository, commit: str, path: str) -> Object | None:
    tree = repository[commit].peel(Commit).tree
    try:
        return tree[path]
    except KeyError:
        return None


_SYNCED = "refs/synced/"


@dataclass(frozen=True)
class SyncedRepo:
    """The local copy of a policy repo, which `harness sync` keeps."""

    name: str
    folder: Path
    remote: str
    branch: str
    root: str = ""
    """What goes before `rules/` and `tests/`: a folder with its slash, or nothing."""
    scope: Scope | None = None

    def load(self) -> RepoRules:
        """Never raises: a damaged clone loses its own rules alone."""
        if not self.folder.exists():
            return RepoRules(self.name)
        try:
            reference = self._open().references.get(self._reference)
            return self.rules_at(str(reference.target)) if reference else RepoRules(self.name)
        except (RefusedError, GitError, KeyError, OSError) as error:
            fault = f"its clone cannot be read ({error}); delete {self.folder} and sync again"
            return RepoRules(self.name, fault=fault)

    def rules_at(self, commit: str) -> RepoRules:
        repository = self._open()
        names = list_folder(repository, commit, f"{self.root}rules")
        paths = [f"{self.root}rules/{name}" for name in names if name.endswith(".toml") and name[0] != "."]
        if len(paths) > MAX_FOLDER_RULES:
            raise RefusedError(
                f"{self.root}rules/ holds {len(paths):,} rules; keep it to {MAX_FOLDER_RULES:,}"
            )
        texts = [
            self._text(repository, commit, path, MAX_RULE_BYTES)
            or RuleText(path=f"{self.name}:{path}", fault="the file's name is not UTF-8; rename it")
            for path in paths
        ]
        return RepoRules(self.name, commit, tuple(text.under(self.scope) for text in texts))

    def tests_at(self, commit: str, rule: str, max_bytes: int) -> RuleText | None:
        repository, path = self._open(), f"{self.root}tests/{rule}.toml"
        try:
            list_folder(repository, commit, f"{self.root}tests")
        except RefusedError as error:
            return RuleText(path=f"{self.name}:{path}", fault=str(error))
        return self._text(repository, commit, path, max_bytes)

    def file(self, path: str, max_bytes: int) -> RuleText | None:
        """As the last sync brought it. None if it brought none."""
        if not self.folder.exists():
            return None
        try:
            repository = self._open()
            reference = repository.references.get(self._reference)
            return self._text(repository, str(reference.target), path, max_bytes) if reference else None
        except (GitError, KeyError, OSError) as error:
            return RuleText(path=f"{self.name}:{path}", fault=f"its clone cannot be read ({error})")

    def accept(self, commit: str) -> None:
        """From now on, the rules are those of `commit`."""
        references = self._open().references
        references.create(self._reference, commit, force=True)
        for name in list(references):
            if name.startswith(_SYNCED) and name != self._reference:
                references.delete(name)

    @property
    def _reference(self) -> str:
        return _SYNCED + sha256(f"{self.remote}\n{self.branch}".encode()).hexdigest()[:32]

    def _open(self) -> Repository:
        return Repository(self.folder, RepositoryOpenFlag.NO_SEARCH)

    def _text(self, repository: Repository, commit: str, path: str, max_bytes: int) -> RuleText | None:
        shown = f"{self.name}:{path}"
        try:
            if (data := read_file(repository, commit, path, max_bytes)) is None:
                return None
            return RuleText(path=shown, text=text_of(data))
        except RefusedError as error:
            return RuleText(path=shown, fault=str(error))
