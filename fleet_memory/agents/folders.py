"""The base folders in which some agents keep their own."""

import os
from pathlib import Path
from typing import Literal

_USUAL = {"CONFIG": "~/.config", "DATA": "~/.local/share"}


def xdg_folder(sort: Literal["CONFIG", "DATA"]) -> Path:
    """Those agents use these on macOS too."""
    return Path(os.environ.get(f"XDG_{sort}_HOME") or _USUAL[sort]).expanduser()
