"""Which rules a command's arguments mean.

Drafts come first: where `./rules` holds rule files, a name means the file there, and else the loaded rule.
"""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from cli.output import complain

if TYPE_CHECKING:
    from policy_engine.rules.source import RuleText
    from policy_service.runtime.policy import RuleChoice

_File = TypeVar("_File")

_HERE = Path("rules")
_RULE_KEY = re.compile(r"""^[ \t]*["']?(on|when)["']?[ \t]*=""", re.MULTILINE)
_OTHER_LINE = re.compile(
    r"""^[ \t]*+(?!#|$|["']?(name|description|level|target|cooldown|message)["']?[ \t]*=)""", re.MULTILINE
)


def drafts() -> "list[RuleText]":
    """The files in `./rules`, unless they are the loaded rules or something else's."""
    from policy_engine.rules.source import read_folder

    files = [] if _HERE.resolve() == _loaded_folder().resolve() else read_folder(_HERE)
    # A file with nothing foreign in it is a rule that has only been begun.
    ours = (file.fault or _RULE_KEY.search(file.text) or not _OTHER_LINE.search(file.text) for file in files)
    return files if any(ours) else []


def folder_for_new_rules() -> str | None:
    """An empty `./rules` was made for them. None for the folder of the loaded rules."""
    return str(_HERE) if drafts() or (_HERE.is_dir() and not any(_HERE.glob("[!.]*"))) else None


def is_path(argument: str) -> bool:
    return os.sep in argument or argument.endswith(".toml") or os.path.lexists(argument)


def own_path(argument: str) -> Path | None:
    """The path given, or the file of the draft or local rule of that name."""
    from policy_engine.rules.source import read_folder

    if is_path(argument):
        return Path(argument)
    for file in (*drafts(), *read_folder(_loaded_folder())):
        if file.stem == argument:
            complain("note", f"using {file.path}")
            return Path(file.path)
    return None


def names_and_files(
    arguments: Sequence[str] | None, read: Callable[[Path], list[_File]]
) -> tuple[list[str], list[_File]]:
    """Names of loaded rules, and what `read` gives for each path and draft. No argument means all drafts."""
    here = {file.stem: Path(file.path) for file in drafts()}
    if not arguments:
        if here:
            complain("note", "using ./rules, not the loaded rules")
            return [], read(_HERE)
        complain("note", f"using the loaded rules; your own are in {_loaded_folder()}")
    names, files = [], []
    for argument in arguments or ():
        if argument in here:
            complain("note", f"using ./{here[argument]}")
            files += read(here[argument])
        elif is_path(argument):
            files += read(Path(argument))
        else:
            if here:
                complain("note", f"./rules has no {argument}.toml, so looking among the loaded rules")
            names.append(argument)
    return names, files


def rule_choice(arguments: Sequence[str] | None) -> "RuleChoice":
    from policy_engine.rules.source import read_rules
    from policy_service.runtime.policy import RuleChoice

    names, files = names_and_files(arguments, read_rules)
    return RuleChoice(names=names, files=files)


def every_loaded_rule() -> "RuleChoice":
    from policy_service.runtime.policy import RuleChoice

    if drafts():
        complain("note", "using the loaded rules; for those in ./rules, run `harness rules backtest rules`")
    return RuleChoice()


def _loaded_folder() -> Path:
    from policy_service.config.home import Home

    return Home.of_user().rules_folder
