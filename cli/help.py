"""How `--help` reads, for every command."""

from typing import Any, ClassVar

from typer.core import TyperArgument, TyperGroup


class Sectioned(TyperGroup):
    """Lists its commands under headings, in the order of the work."""

    sections: ClassVar[dict[str, str]]
    """The names under each heading, with spaces between them."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for heading, names in self.sections.items():
            with formatter.section(heading):
                rows = [(name.ljust(width), self.commands[name].short_help) for name in names.split()]
                formatter.write_dl(rows)


class PlainHelp(Sectioned):
    """For the root, with `rich_markup_mode=None`: Rich would take `[policy_repo.NAME]` for a style."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        _tidy(self)

    def get_params(self, ctx: Any) -> Any:
        """`harness completion` replaces Typer's two options, which guess the shell and edit its files."""
        return [each for each in super().get_params(ctx) if not each.opts[0].endswith("-completion")]

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        """`harness backtest` is told where that command is."""
        word = args[0]
        groups = [name for name, each in self.commands.items() if word in getattr(each, "commands", ())]
        if groups and word not in self.commands and not ctx.resilient_parsing:
            meant = " or ".join(f"'{group} {word}'" for group in groups)
            ctx.fail(f"No such command '{word}'. Did you mean {meant}?")
        return super().resolve_command(ctx, args)


def _tidy(group: TyperGroup) -> None:
    for command in group.commands.values():
        # Otherwise completion cuts each summary to 45 characters.
        command.short_help = command.short_help or (command.help or "").partition("\n\n")[0]
        for parameter in command.params:
            if isinstance(parameter, TyperArgument) and parameter.metavar:
                # The usage line adds its own brackets and dots.
                parameter.metavar = parameter.metavar.removesuffix("...").strip("[]")
                # A Python type such as `<list[str]>` tells a user nothing.
                parameter.display_type_rich = lambda ctx: ""  # type: ignore[method-assign]
        if isinstance(command, TyperGroup):
            _tidy(command)
