import re
import subprocess
import sys
from collections import defaultdict

from typer import Context
from typer.main import get_command
from typer.testing import CliRunner

from cli.app import app
from tests.docs.pages import ROOT


def commands(command, path=()):
    yield path, command
    for name, each in getattr(command, "commands", {}).items():
        yield from commands(each, (*path, name))


def squeezed(text):
    return re.sub(r"[\s\b]", "", text or "")


def test_every_help_text_is_shown_as_written():
    for path, command in commands(get_command(app)):
        shown = CliRunner().invoke(app, [*path, "--help"]).output
        for each in (command, *command.get_params(Context(command))):
            assert each.hidden or squeezed(each.help) in squeezed(shown), path
        assert not re.search(r"<bool>|<list\[", shown), path
        assert not re.search(r"\[\[|\.\.\.[]}]", shown.partition("\n\n")[0]), path


def test_each_command_stands_under_one_heading_on_one_line():
    root = get_command(app)
    for path, group in (((), root), (("rules",), root.commands["rules"])):
        shown = CliRunner().invoke(app, [*path, "-h"], terminal_width=78).output
        rows = re.findall(r"^  ([a-z][a-z-]+)  +(.*)$", shown, re.MULTILINE)
        assert sorted(rows) == sorted((name, each.short_help) for name, each in group.commands.items())
        assert rows[0][0] == ("backtest" if path else "ingest")


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "cli", "rules", "--help"]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = set(re.findall(r"\| +(\w+)", said))
    assert "typer" in loaded
    assert not loaded & {"duckdb", "celpy", "lark", "pygit2", "mcp", "textual", "rich"}


def leaves():
    return {
        " ".join(path): each for path, each in commands(get_command(app)) if not hasattr(each, "commands")
    }


def test_shared_options_agree():
    meanings, without_json = defaultdict(set), set()
    for name, command in leaves().items():
        options = {each.opts[0]: each for each in command.params}
        assert ("--server" in options) == ("--token-file" in options), name
        assert ("--since" in options) == ("--until" in options), name
        without_json |= set() if "--json" in options else {name}
        for flag in options.keys() & {"--since", "--until", "--journal", "--dir", "--limit", "--output"}:
            meanings[flag].add(options[flag].metavar)
        for flag in options.keys() & {"--server", "--token-file", "--policy-repo"}:
            meanings[flag].add(options[flag].help)
    assert without_json == {"console", "completion"}
    assert {flag: each for flag, each in meanings.items() if len(each) > 1} == {}


def test_the_manual_lists_every_command():
    page = (ROOT / "docs/reference/commands.md").read_text(encoding="utf-8").partition("## Times")[0]
    cells = re.findall(r"^\| (`.*?) \|", page, re.MULTILINE)
    assert {name for cell in cells for name in re.findall(r"`(.*?)`", cell)} == leaves().keys()
