"""How `--help` reads, for every command."""

from typing import Any

from typer.core import TyperArgument, TyperGroup


class PlainHelp(TyperGroup):
    """For the root, with `rich_markup_mode=None`: Rich would take `[policy_repo.NAME]` for a style."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        _tidy(self)


def _tidy(group: TyperGroup) -> None:
    for command in group.commands.values():
        # Otherwise the list of commands cuts each summary to one line.
        command.short_help = command.short_help or (command.help or "").partition("\n\n")[0]
        for parameter in command.params:
            if isinstance(parameter, TyperArgument) and parameter.metavar:
                # The usage line adds its own brackets and dots.
                parameter.metavar = parameter.metavar.removesuffix("...").strip("[]")
                # A Python type such as `<list[str]>` tells a user nothing.
                parameter.display_type_rich = lambda ctx: ""  # type: ignore[method-assign]
        if isinstance(command, TyperGroup):
            _tidy(command)
