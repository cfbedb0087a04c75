"""From the folder that an agent worked in to its repository."""

import hashlib
import os
import posixpath
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote

import msgspec

from aggregates.schema import MAX_STRING_BYTES
from fleet_memory.settings import SourceSettings

_USUAL_DEFAULTS = ("main", "master")
_AGENT_WORKTREE = re.compile(
    r"""( .+?(?=/\.claude/worktrees/)
        | .+?/(?:\.claude-worktrees|\.cursor/worktrees|conductor/workspaces)/[^/]+
        | (?:/(?:Users|home)/[^/]+|/root)/\.worktrees/[^/]+(?=/.)
        | .+?(?=(?:/\.|\b[.-])worktrees/)
        )(?:(?:/\.claude/|/\.|[.-])worktrees)?/[^/]+""",
    re.X,
)
"""A worktree whose path names its repository: `shop/.worktrees/a`, `shop-worktrees/a`."""
_WINDOWS = re.compile(r"(?:\\\\\?\\|/)?([A-Za-z]):(?:[\\/]|$)|\\\\")
_URL = re.compile(r"[a-z][a-z0-9+.-]*://(?:[^/]*@)?(\[[^\]/]*\]|[^/:@]+)(?::\d*)?/([^?#@]+)(?:[?#].*)?", re.I)
_SCP_LIKE = re.compile(r"(?:[^/]*@)?([^/:@]{2,}):(?!//)([^@]+)")


class Place(msgspec.Struct, frozen=True, cache_hash=True):
    """A working folder, with the checkout and repository that it belongs to."""

    cwd: str
    root: str
    """The top folder of the repository or worktree; where there is none, of the project."""
    repo: str
    project: str
    """The name of the main checkout's folder."""
    default_branches: tuple[str, ...] = _USUAL_DEFAULTS
    folder: str = ""
    """The main checkout's path."""
    source: str = ""
    """The same for all clones of one repository: its key, or without one the folder that they come from."""

    @property
    def checkout(self) -> str:
        """Stands for `root` in events, which hold no absolute path."""
        return _checkout_key(self.root)


@lru_cache(256)
def _checkout_key(root: str) -> str:
    return hashlib.sha256(root.encode(errors="replace")).hexdigest()[:12] if root else ""


class _Checkout(msgspec.Struct, frozen=True):
    root: str
    main: str
    """The same as `root`, except in a worktree."""
    remote: str = ""
    default_branches: tuple[str, ...] = _USUAL_DEFAULTS


class Places:
    """Resolves folders, and remembers the answers for as long as it lives."""

    def __init__(self, settings: SourceSettings) -> None:
        self._aliases = settings.repo_aliases
        self._places: dict[tuple[str, str, str], Place] = {}

    def locate(
        self, cwd: str, remote: str = "", start: str = "", worktrees: Mapping[str, str] | None = None
    ) -> Place:
        """`remote` is the transcript's own remote URL, and `start` the folder where its session began.

        `worktrees` are those that it has added, each with the checkout that it was added from.
        """
        for root, main in worktrees.items() if worktrees else ():
            if is_within(folder := _folder(cwd), root) and not os.path.exists(f"{root}/.git"):  # noqa: PTH110
                return msgspec.structs.replace(self.locate(main, remote, start), cwd=folder, root=root)
        place = self._places.get((cwd, remote, start))
        if place is None:
            place = self._places[cwd, remote, start] = self._resolve(_folder(cwd), remote, _folder(start))
        return place

    def is_unrelated(self, cwd: str, folder: str, repos: list[str]) -> bool:
        """Whether `cwd` is no part of the project in `folder`, whose session worked in `repos`.

        Clones and worktrees of one repository are one project. In doubt, so are any two.
        """
        here = self.locate(cwd)
        if not here.folder:
            return False
        if folder:
            there = self.locate(folder)
            if there.folder == here.folder or here.source in (there.source, folder):
                return False
            if os.path.isdir(folder):  # noqa: PTH112 (it never raises)
                return True
        # The folder is gone or was never known, so only the repositories can tell.
        remotes = {repo for repo in repos if not repo.startswith("local/")}
        return here.repo not in remotes and bool(folder or remotes)

    def _resolve(self, cwd: str, remote: str, start: str) -> Place:
        cwd = cwd or start
        checkout = _on_disk(cwd, start) or _guess(cwd, start)
        # The transcript's remote is that of the session's first folder, and says nothing of other folders.
        began_here = not start or is_within(start, checkout.main) or is_within(cwd, start)
        project = posixpath.basename(checkout.main)
        key = (
            repo_key(checkout.remote) or (began_here and repo_key(remote)) or (project and f"local/{project}")
        )
        repo = _storable(self._aliases.get(key, key), MAX_STRING_BYTES)
        source = repo
        if key.startswith("local/") and key not in self._aliases:
            source = posixpath.join(checkout.main, _folder(checkout.remote))
            source = posixpath.normpath(source).removesuffix("/.git")
        folder = _storable(checkout.main, MAX_STRING_BYTES)
        return Place(
            cwd, checkout.root, repo, _storable(project, 255), checkout.default_branches, folder, source
        )


def switched_branch(root: str, since: int, until: int) -> str | None:
    """The checkout's branch, if its last switch was between those times. Empty for a detached `HEAD`."""
    if not root.startswith("/"):
        return None
    head = f"{root}/.git/HEAD"  # This is asked for each call, and a `Path` costs more than the asking.
    try:
        try:
            status = os.stat(head)  # noqa: PTH116
        except NotADirectoryError:  # A worktree's `.git` is a file.
            git = Path(root, ".git").read_text().removeprefix("gitdir:").strip()
            status = os.stat(head := str(Path(root, git, "HEAD")))  # noqa: PTH116
        # Git writes this file only when it switches.
        if not since <= status.st_mtime_ns // 1000 <= until:
            return None
        _, is_branch, branch = Path(head).read_text().strip().partition("ref: refs/heads/")
    except (OSError, ValueError):
        return None
    return None if branch == ".invalid" else branch if is_branch else ""  # The former is reftable's.


def checkout_takes_as_path(folder: str, name: str) -> bool | None:
    """Whether `git checkout NAME` there means a file. None if the checkout is gone, or knows no such name."""
    if not folder.startswith("/") or not os.path.isdir(folder):  # noqa: PTH112 (it never raises)
        return None
    import pygit2

    try:
        repository = pygit2.Repository(folder)
        with suppress(KeyError, ValueError):
            repository.revparse_single(name)
            return False
        if any(branch.partition("/")[2] == name for branch in repository.branches.remote):
            return False
        path = Path(folder, name)
        return (
            path.exists() or os.path.relpath(path.resolve(), repository.workdir) in repository.index or None
        )
    except (pygit2.GitError, OSError, ValueError):
        return None


def with_slashes(path: str) -> str:
    """A Windows path as Git Bash spells it: `C:\\Users` is `/c/Users`. Any other stays as it is."""
    found = _WINDOWS.match(path)
    if not found:
        return path
    return (f"/{found[1].lower()}/" if found[1] else "/") + path[found.end() :].replace("\\", "/")


def is_other_checkout(there: Place, here: Place) -> bool:
    """A folder below a checkout that is gone would be taken for a project of its own."""
    if there.root == here.root or not here.root.startswith("/"):
        return False
    is_own = bool(_AGENT_WORKTREE.fullmatch(there.root)) or os.path.exists(f"{there.root}/.git")  # noqa: PTH110
    return is_own or not is_within(there.root, here.root)


def repo_key(url: str) -> str:
    """`<host>/<owner>/<name>`, without credentials or port. Empty for a remote that is a folder."""
    url = url.strip()[:MAX_STRING_BYTES]
    found = _URL.fullmatch(url) or _SCP_LIKE.fullmatch(url)
    return f"{found[1].lower()}/{found[2].strip('/').removesuffix('.git')}" if found else ""


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def _folder(text: str) -> str:
    if text.startswith("file://"):
        text = unquote(text.removeprefix("file://"))
    return posixpath.normpath(with_slashes(text[:4096])) if text else ""


def _storable(text: str, limit: int) -> str:
    return text.replace("\0", "").encode(errors="replace")[:limit].decode(errors="ignore")


def _guess(cwd: str, start: str) -> _Checkout:
    if worktree := _AGENT_WORKTREE.match(cwd):
        return _Checkout(worktree[0], worktree[1])
    root = start if start and is_within(cwd, start) else cwd
    return _Checkout(root, root)


def _on_disk(cwd: str, start: str) -> _Checkout | None:
    """The checkout that holds `cwd`. A folder that is gone may have been a checkout of its own, so it
    counts as part of one only if its session began in a folder that is still there, or as its worktree.
    """
    if not cwd.startswith("/"):
        return None
    try:
        worktree = _AGENT_WORKTREE.match(cwd)
        is_gone = "/.claude/" in cwd or not Path(cwd).is_dir()
        if worktree and is_gone and not Path(worktree[0], ".git").exists():
            main = _on_disk(worktree[1], "")
            return main and msgspec.structs.replace(main, root=worktree[0])
        folder = Path(cwd)
        if not folder.is_dir() and not (start and is_within(cwd, start) and Path(start).is_dir()):
            return None
        root = next((above for above in (folder, *folder.parents) if _is_checkout(above)), None)
    except (OSError, ValueError):
        return None
    return _read_checkout(root) if root else None


def _is_checkout(folder: Path) -> bool:
    """Sandboxes leave empty `.git` folders behind, which do not count."""
    return (folder / ".git").is_file() or (folder / ".git" / "HEAD").exists()


def _read_checkout(root: Path) -> _Checkout:
    import pygit2  # Loading it takes 0.1 s, which history without checkouts need not pay.

    try:
        repository = pygit2.Repository(str(root), pygit2.enums.RepositoryOpenFlag.NO_SEARCH)
        urls = {remote.name: remote.url for remote in repository.remotes}
        head = repository.references.get("refs/remotes/origin/HEAD")
    except (pygit2.GitError, OSError, ValueError, KeyError):
        return _Checkout(str(root), str(root), _configured_origin(root))
    git_folder = Path(repository.path)
    main = str(root)
    if git_folder.parent.name == "worktrees" and (git_folder / "commondir").exists():
        main = str(git_folder.parents[1]).removesuffix(".git").rstrip("/")
    target = head.target if head is not None else None
    defaults = (target.removeprefix("refs/remotes/origin/"),) if isinstance(target, str) else _USUAL_DEFAULTS
    return _Checkout(str(root), main, urls.get("origin") or "", defaults)


def _configured_origin(root: Path) -> str:
    """libgit2 opens no checkout of another user, nor one with reftable or SHA-256, but reads its settings."""
    import pygit2

    try:
        return pygit2.Config(str(root / ".git" / "config"))["remote.origin.url"] or ""
    except (pygit2.GitError, OSError, ValueError, KeyError):
        return ""
