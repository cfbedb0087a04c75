"""Rule files as plain text, which can cross a socket before anything parses them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Annotated, Self

from pydantic import AfterValidator

from harness_policy.errors import RefusedError
from harness_policy.files import read_text_file
from harness_policy.models import Model
from harness_policy.text import storable

MAX_RULE_BYTES = 64 * 1024
MAX_FOLDER_RULES = 1000


_REPO_PATTERN = re.compile(r"[\w*./~@:+= -]{1,200}")
_MOST_PATTERNS = 100


def repo_patterns(patterns: Sequence[str]) -> list[str]:
    """Checked, in order and each once."""
    if not 0 < len(patterns) <= _MOST_PATTERNS:
        raise ValueError(f'list 1 to {_MOST_PATTERNS} repos, such as "github.com/acme/*", or "*" for all')
    for each in patterns:
        is_address = "://" in each or each.startswith("git@") or each.endswith((".git", "/"))
        if (
            is_address
            or each != each.strip()
            or not _REPO_PATTERN.fullmatch(each)
            or not {"/", "*"} & {*each}
        ):
            raise ValueError(
                'write each repo as events have it, "HOST/OWNER/NAME", with no scheme or .git; '
                "* stands for any text"
            )
    return sorted({re.sub("^[^/*]*", lambda host: host[0].lower(), each) for each in patterns})


class Scope(Model):
    """The repos whose events are all that the rules of one policy repo see."""

    source: str
    only: Annotated[list[str], AfterValidator(repo_patterns)]


class RuleText(Model):
    """The text of a rule file or a test file, and where it came from."""

    path: str
    text: str = ""
    fault: str = ""
    """Why the file could not be read, if it could not."""
    scope: Scope | None = None
    """It comes from the operator's settings, never from the text."""

    def under(self, scope: Scope | None) -> Self:
        return self.model_copy(update={"scope": scope})

    @classmethod
    def read(cls, path: Path, max_bytes: int = MAX_RULE_BYTES) -> Self:
        if (spelt := storable(str(path))) != str(path):
            return cls(path=spelt, fault="the file's path is not UTF-8; rename it")
        try:
            return cls(path=str(path), text=read_text_file(path, max_bytes))
        except RefusedError as error:
            return cls(path=str(path), fault=str(error))

    @classmethod
    def found(cls, path: Path, max_bytes: int = MAX_RULE_BYTES) -> Self:
        """For a file that the user did not name: nobody writes to such a pipe, so opening it would hang."""
        if path.is_fifo():
            return cls(path=storable(str(path)), fault="it is a pipe; put a plain file in its place")
        return cls.read(path, max_bytes)

    @property
    def stem(self) -> str:
        return PurePath(self.path).stem


def read_folder(folder: Path) -> list[RuleText]:
    """The `*.toml` files directly in `folder`, without editors' hidden files. A missing folder has none."""
    paths = sorted(folder.glob("[!.]*.toml"))
    if len(paths) > MAX_FOLDER_RULES:
        raise RefusedError(f"{folder} holds {len(paths):,} rules; keep it to {MAX_FOLDER_RULES:,}")
    return [RuleText.found(path) for path in paths]


def read_rules(path: Path) -> list[RuleText]:
    """A rule file, a folder of them, or a folder with `rules/` in it."""
    if not path.exists():
        raise RefusedError(f"{path} does not exist; give a rule file or a folder of them")
    if not path.is_dir():
        return [RuleText.read(path)]
    if found := read_folder(path / "rules" if (path / "rules").is_dir() else path):
        return found
    raise RefusedError(f"{path} holds no rule files (<name>.toml)")


@dataclass(frozen=True)
class RepoRules:
    """The rule texts of one policy repo at one commit, or why they cannot be read."""

    name: str
    commit: str | None = None
    """What the last sync brought. None before the first, and after a change of remote or branch."""
    rules: tuple[RuleText, ...] = ()
    fault: str = ""
    """Why the clone could not be read, if it could not."""
