"""From a path as the user typed it to the repo and path that the journal would give it."""

from pathlib import Path

from fleet_memory.calls.places import Places
from fleet_memory.settings import SourceSettings


def locate_path(typed: str) -> tuple[str, str]:
    """The repo is empty for a path in no checkout, which is then taken as relative to any repo's root."""
    path = Path(typed).resolve()
    folder = next(each for each in (path, *path.parents) if each.is_dir())
    place = Places(SourceSettings()).locate(str(folder))
    if Path(place.root, ".git").exists() and path.is_relative_to(place.root):
        return place.repo, path.relative_to(place.root).as_posix()
    return "", typed
