"""Arguments that name rules."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from policy_engine.rules.source import RuleText

Rules = Annotated[
    list[str] | None,
    typer.Argument(metavar="[NAME|FILE|FOLDER]...", help="Which rules; by default, every loaded rule."),
]


def names_and_files(arguments: list[str] | None) -> tuple[list[str], "list[RuleText]"]:
    """An argument is a path if it looks like one or exists, and otherwise the name of a loaded rule."""
    from policy_engine.rules.source import read_rules

    names, files = [], []
    for argument in arguments or ():
        if os.sep in argument or argument.endswith(".toml") or os.path.lexists(argument):
            files += read_rules(Path(argument))
        else:
            names.append(argument)
    return names, files
