"""The file of whoever manages the machine: where it is, whether it counts, and what it has added.

Nothing that a user can set moves it.
"""

import stat
from pathlib import Path

from harness_policy.errors import RefusedError
from harness_policy.models import Model

MANAGED_FILE = Path("/etc/harness-policy/policy.toml")
MANAGER_UID = 0


class Management(Model):
    """What comes from the managed `policy.toml`."""

    path: Path
    distrust: str = ""
    """Why the file does not count, if it does not."""
    enforce: list[str] = []
    policy_repos: list[str] = []
    hub: str | None = None
    overruled: list[str] = []
    """The user's settings that have no effect because of it."""


def found_management() -> Management | None:
    """None if there is no such file. What is in it is not read yet."""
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
            return Management(path=path, distrust=f"root does not own {place}")
        if found.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            return Management(path=path, distrust=f"others than root can write {place}")
    return Management(path=path)


def is_managed() -> bool:
    try:
        return (found := found_management()) is not None and not found.distrust
    except RefusedError:
        return True
