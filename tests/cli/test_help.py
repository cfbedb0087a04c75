import re

from typer.main import get_command
from typer.testing import CliRunner

from cli.app import app


def commands(command, path=()):
    yield path, command
    for name, each in getattr(command, "commands", {}).items():
        yield from commands(each, (*path, name))


def squeezed(text):
    return re.sub(r"\s", "", text or "")


def test_every_help_text_is_shown_as_written():
    for path, command in commands(get_command(app)):
        shown = CliRunner().invoke(app, [*path, "--help"]).output
        for each in (command, *command.params):
            assert each.hidden or squeezed(each.help) in squeezed(shown), path
        assert not re.search(r"<bool>|<list\[", shown), path
        assert not re.search(r"\[\[|\.\.\.[]}]", shown.partition("\n\n")[0]), path
