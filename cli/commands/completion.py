"""`harness completion`."""

from typing import Annotated, Literal

import typer
from typer.completion import shell_complete

app = typer.Typer()


@app.command()
def completion(
    context: typer.Context,
    shell: Annotated[
        Literal["bash", "zsh", "fish"], typer.Argument(metavar="SHELL", help="bash, zsh or fish.")
    ],
) -> None:
    """Print the script that makes TAB work in a shell.

    It is for the name that you call the program by.

    \b
    ~/.bashrc                   eval "$(harness completion bash)"
    ~/.zshrc, after compinit    eval "$(harness completion zsh)"
    ~/.config/fish/config.fish  harness completion fish | source
    """
    root = context.find_root()
    name = root.command_path
    variable = f"_{name}_COMPLETE".replace("-", "_").upper()
    raise typer.Exit(shell_complete(root.command, {}, name, variable, f"source_{shell}"))
