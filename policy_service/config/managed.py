"""The file of whoever manages the machine: where it is, and whether it counts.

Nothing that a user can set moves it. The hook may load this, so import little here.
"""

import stat
import tomllib
from pathlib import Path
from typing import NamedTuple

from harness_policy.errors import RefusedError

MANAGED_FILE = Path("/etc/harness-policy/policy.toml")
MANAGER_UID = 0


class ManagedFile(NamedTuple):
    path: Path
    distrust: str = ""
    """Why it does not count, if it does not."""


def managed_file() -> ManagedFile | None:
    """None if there is none."""
    path = MANAGED_FILE
    try:
        real = path.resolve(strict=True)
        # Whoever can write a folder can put another file or link in it.
        places = {each: each.stat() for each in (real, real.parent, path.parent)}
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, RuntimeError) as error:
        raise RefusedError(f"{path} cannot be read ({error}); let everyone read it and its folder") from None
    for place, found in places.items():
        if found.st_uid != MANAGER_UID:
            return ManagedFile(path, f"root does not own {place}")
        if found.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            return ManagedFile(path, f"others than root can write {place}")
    return ManagedFile(path)


def is_managed() -> bool:
    """Whether a managed file that counts enforces a rule. A faulty one is taken to."""
    try:
        if not (file := managed_file()) or file.distrust:
            return False
        settings = tomllib.loads(file.path.read_text(encoding="utf-8-sig"))
        return bool(settings.get("memory", {}).get("rules", {}).get("enforce"))
    except (RefusedError, OSError, ValueError, AttributeError, RecursionError):
        return True
