"""Crush's list of the projects that it has worked in. Each has a database of its own."""

import json
import os
from contextlib import suppress
from pathlib import Path

from fleet_memory.agents.folders import xdg_folder

_NAME = "projects.json"


def list_file() -> Path:
    return Path(os.environ.get("CRUSH_GLOBAL_DATA") or xdg_folder("DATA") / "crush") / _NAME


def projects_in(file: Path) -> dict[Path, str] | None:
    """By its database, each project's folder. None for any other file. Raises OSError or ValueError."""
    if file.name != _NAME:
        return None
    match json.loads(file.read_bytes()):
        case {"projects": list() | None as listed}:
            found = {}
            for project in listed or ():
                match project:
                    case {"path": str(folder), "data_dir": str(data)}:
                        found[Path(folder, data, "crush.db")] = folder
                    case _:
                        raise ValueError('a project has no "path" or no "data_dir"')
            return found
    return None


def project_of(database: Path) -> str:
    """The database names no folder. It lies in the project's `.crush`, unless a setting has moved it."""
    database = database.absolute()
    if database.parent.name != ".crush":
        with suppress(OSError, ValueError, KeyError):
            return (projects_in(list_file()) or {})[database]
    return os.path.normpath(database.parent.parent)
