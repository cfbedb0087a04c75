"""The files of a new policy repo, which ship in the wheel."""

from pathlib import Path


def template_files() -> dict[str, bytes]:
    """The content of each file, by its path in the repo."""
    root = Path(__file__).parent
    paths = sorted(path.relative_to(root) for path in root.rglob("*") if path.is_file())
    return {
        path.as_posix(): (root / path).read_bytes()
        for path in paths
        if path.parts[0] not in ("__init__.py", "__pycache__", "py.typed")
    }
