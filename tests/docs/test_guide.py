"""The guide, followed from top to bottom on a synthetic history."""

from pathlib import Path

import pytest

from cli.demo.synthetic.fleet import END, write_fleet
from tests.docs.examples import apply_diff, commands, run, save, shows, toml_files
from tests.docs.pages import ROOT, blocks

GUIDE = ROOT / "docs/rules/guide.md"
LINUX_FOLDER = "~/.config/harness-policy"


@pytest.mark.slow
def test_the_guide_runs_as_written_and_prints_what_it_shows(home, tmp_path, monkeypatch):
    transcripts = Path.home() / ".claude" / "projects"
    transcripts.mkdir(parents=True)
    write_fleet(transcripts / "fleet.jsonl", events=8000, harnesses=5, days=7, end=END, seed=1)
    monkeypatch.chdir(tmp_path)
    files = toml_files(GUIDE)
    for block in blocks("toml", "diff", "sh", "console", pages=[GUIDE]):
        if block.language == "toml":
            save(block, home / files[block])
        elif block.language == "diff":
            apply_diff(block, home)
        else:
            for command in commands(block):
                check(command, block, home)


def check(command, block, home):
    program, *words = command.words
    assert program == "harness", f"{block}: only `harness` can be run"
    code, printed = run(*words)
    printed = printed.replace(str(home), LINUX_FOLDER)
    said = f"{block}: `harness {' '.join(words)}` exits {code} and prints:\n{printed}"
    assert code == command.code, said
    assert command.shown is None or shows(command.shown, printed), said


@pytest.mark.parametrize(
    ("shown", "matches"),
    [
        ("a 12\nb  3\nc\n", True),
        ("a 12\n…\nc", True),
        ("…\nb 3\n…", True),
        ("a 12\nb 4\nc", False),
        ("a 12\nb 3", False),
        ("c\n…\na 12", False),
    ],
)
def test_shown_output_may_differ_only_in_spacing_and_marked_gaps(shown, matches):
    assert shows(shown, "a   12\nb    3\nc\n") is matches
