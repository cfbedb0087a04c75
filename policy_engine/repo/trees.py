"""Reading the files of a commit, with no work tree."""

from pygit2 import Blob, Commit, Object, Repository, Tree
from pygit2.enums import FileMode

from aggregates.errors import RefusedError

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
