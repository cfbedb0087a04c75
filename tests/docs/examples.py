"""What the manual's code blocks mean, and the means to run them."""

import io
import re
import shlex
import tomllib
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest.mock import patch

from cli.main import main
from tests.docs.pages import blocks


def toml_files(page):
    """The file in the policy folder that each `toml` block stands for. A test is for the rule above it."""
    files = {}
    rule = "unshown"
    for block in blocks("toml", pages=[page]):
        keys = tomllib.loads(block.text)
        if "when" in keys:
            rule = keys["name"]
            files[block] = f"rules/{rule}.toml"
        elif "case" in keys:
            files[block] = f"tests/{rule}.toml"
        elif keys.keys() & {"families", "benchmarks"}:
            files[block] = "weights/models.toml"
        else:
            files[block] = "policy.toml"
    return files


def save(block, path):
    path.parent.mkdir(exist_ok=True)
    path.write_text(block.text, encoding="utf-8")


def apply_diff(block, folder):
    """A `diff` block names a file after `---`, then gives the lines to remove and those that replace them."""
    header, *lines = block.text.splitlines(keepends=True)
    path = folder / header.removeprefix("---").strip()
    old, new = ("".join(line[1:] for line in lines if line[0] == sign) for sign in "-+")
    text = path.read_text(encoding="utf-8")
    assert text.count(old) == 1, f"{block}: the lines to remove are not in {path.name} exactly once"
    path.write_text(text.replace(old, new), encoding="utf-8")


class Command(NamedTuple):
    words: list[str]
    code: int
    """0, unless the line ends in a comment such as `# exits 1`."""
    shown: str | None
    """The output under it in a `console` block; an `sh` block has none."""


def commands(block):
    text = block.text.replace("\\\n", " ")
    if block.language == "sh":
        steps = [(line, None) for line in text.splitlines()]
    else:
        steps = [step.partition("\n")[::2] for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]]
    return [
        Command(words, int(line.partition("# exits ")[2] or 0), shown)
        for line, shown in steps
        if (words := shlex.split(re.sub(r"(^|\s)#.*", "", line)))
    ]


def run(*words):
    """Run `harness` in this process. Returns its exit code and all that it printed."""
    output = io.StringIO()
    with patch("sys.argv", ["harness", *words]), redirect_stdout(output), redirect_stderr(output):
        try:
            main()
        except SystemExit as end:
            return end.code or 0, output.getvalue()
    return 0, output.getvalue()


def shows(shown, printed):
    """Whether `shown` is `printed`, spacing aside, with `…` for whatever was left out."""
    pattern = ".*".join(re.escape(" ".join(part.split())) for part in shown.split("…"))
    return re.fullmatch(pattern, " ".join(printed.split())) is not None
