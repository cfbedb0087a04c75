"""Rule files as plain text, which can cross a socket before anything parses them."""

from pathlib import Path, PurePath
from typing import Self

from aggregates.errors import RefusedError
from aggregates.model import Model
from aggregates.textfile import read_text_file

MAX_RULE_BYTES = 64 * 1024


class RuleText(Model):
    path: str
    text: str = ""
    fault: str = ""
    """Why the file could not be read, if it could not."""

    @classmethod
    def read(cls, path: Path, max_bytes: int = MAX_RULE_BYTES) -> Self:
        if (spelt := str(path).encode(errors="backslashreplace").decode()) != str(path):
            return cls(path=spelt, fault="the file's path is not UTF-8; rename it")
        try:
            return cls(path=str(path), text=read_text_file(path, max_bytes))
        except RefusedError as error:
            return cls(path=str(path), fault=str(error))

    @property
    def stem(self) -> str:
        return PurePath(self.path).stem


def read_folder(folder: Path) -> list[RuleText]:
    """The `*.toml` files directly in `folder`, without editors' hidden files. A missing folder has none."""
    return [RuleText.read(path) for path in sorted(folder.glob("[!.]*.toml"))]


def read_rules(path: Path) -> list[RuleText]:
    """A rule file, a folder of them, or a folder with `rules/` in it."""
    if not path.exists():
        raise RefusedError(f"{path} does not exist; give a rule file or a folder of them")
    if not path.is_dir():
        return [RuleText.read(path)]
    if found := read_folder(path / "rules" if (path / "rules").is_dir() else path):
        return found
    raise RefusedError(f"{path} holds no rule files (<name>.toml)")
