"""A path as `policy.toml` gives it."""

import re
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator

_NO_PATH = re.compile(r"[\x00-\x1f]|^~?/?[\w+=-]*[A-Za-z0-9]{30}[\w+=-]*$")


def absolute(path: Path) -> Path:
    """No message quotes the value, which may be a secret that was pasted in place of its file's path."""
    if _NO_PATH.search(str(path)):
        raise ValueError("this looks like a token or a key; save it in a file, and give that file's path")
    try:
        path = path.expanduser()
    except RuntimeError:
        raise ValueError("the path names an unknown user after its ~") from None
    if not path.is_absolute():
        raise ValueError("give a path, and start it with / or ~/ so that the current folder does not matter")
    return path


UserPath = Annotated[Path, AfterValidator(absolute)]
