import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from cli.app import app
from harness_policy.errors import UsageError
from harness_policy.store.database import open_store
from tests.support import START, row, store_rows, write_rule


def rules(*arguments, code=0):
    done = CliRunner().invoke(app, ["rules", *map(str, arguments)], catch_exceptions=False)
    assert done.exit_code == code, done.output
    return done


def result(*arguments):
    return json.loads(rules(*arguments, "--json").stdout)


@pytest.fixture(autouse=True)
def loaded(home, tmp_path, monkeypatch):
    """A loaded rule `r` that is silent at the one event, e1."""
    monkeypatch.chdir(tmp_path)
    with open_store(home / "journal.duckdb", write=True) as db:
        store_rows(db, [row(START, run="h#1")])
    return write_rule(home / "rules", "false")


@pytest.mark.slow
def test_every_command_takes_the_draft_and_says_so(home):
    write_rule(Path("rules"), "true")
    assert [each["path"] for each in result("lint")["rules"]] == ["rules/r.toml"]
    assert "using ./rules/r.toml" in rules("lint", "r").stderr
    (replayed,) = result("backtest", "r", "--against", "r")["rules"]
    (fire,) = replayed["gained"]
    assert result("explain", fire["id"])["verdict"] == "fired"
    assert result("explain", "--rule", "r", "--event", "id=e1")["verdict"] == "fired"
    assert result("test", "r", "--capture", "e1")["tests_path"] == "tests/r.toml"
    assert not (home / "tests").exists()
    rules("new", "zed", "--from", "r")
    assert "1 case passed" in rules("test", "zed").stdout


def test_a_bare_backtest_and_other_names_mean_the_loaded_rules():
    write_rule(Path("rules"), "true", "draft")
    done = rules("backtest", "--json")
    names = {each["rule"] for each in json.loads(done.stdout)["rules"]}
    assert ("r" in names, "draft" in names, "using the loaded rules" in done.stderr) == (True, False, True)
    assert "among the loaded rules" in rules("lint", "r").stderr


@pytest.mark.parametrize("name", ["style.md", "other.toml"])
def test_a_folder_of_other_things_is_ignored(home, name):
    Path("rules").mkdir()
    Path("rules", name).write_text("severity = 3")
    assert "r" in {each["rule"] for each in result("lint")["rules"]}
    assert result("new", "zed")["rule"]["path"] == str(home / "rules/zed.toml")


def test_the_loaded_folder_holds_no_drafts(home, monkeypatch):
    monkeypatch.chdir(home)
    assert result("show", "r")["mode"] == "active"


def test_output_replaces_no_input(home, loaded):
    Path("link").symlink_to(loaded)
    Path("r.old").write_text(loaded.read_text())
    for output in (loaded, "link", "new.TOML", "r.old", home / "journal.duckdb"):
        with pytest.raises(UsageError, match="name another file"):
            rules("backtest", "r", "--against", "r.old", "--output", output)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "start"), [("x.json", "{"), ("x.md", "#"), ("x.html", "<!"), ("x", "Back")])
def test_output_takes_the_format_from_the_name(name, start):
    assert rules("backtest", "r", "--output", name).stderr == f"Wrote {name}\n"
    assert Path(name).read_text().startswith(start)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["backtest", "--json", "--format", "markdown"], "give one"),
        (["explain", "e1"], "--rule NAME --event ID"),
    ],
)
def test_wrong_usage(arguments, said):
    with pytest.raises(UsageError, match=said):
        rules(*arguments)


@pytest.mark.parametrize("command", ["lint", "backtest"])
def test_idle_entries_and_a_disabled_rule_are_named(home, command):
    (home / "policy.toml").write_text('[memory.rules]\nenforce = ["comit-on-red"]\ndisable = ["r"]')
    said = rules(command, "r").stderr
    assert '"r" is disabled' in said
    assert 'names no loaded rule; did you mean "commit-on-red"' in said


def test_lint_knows_a_test_file():
    Path("t.toml").write_text('[[case]]\nname = "a"')
    said, _ = rules("lint", "t.toml", code=1).stdout.splitlines()
    assert "this is a test file" in said


@pytest.mark.parametrize("text", ["", "\ufeff# to do\r\n", 'description = "No rm"\nlevel = "stop"\n'])
def test_a_draft_that_is_only_begun_fails_lint(text):
    Path("rules").mkdir()
    Path("rules/no-rm.toml").write_text(text)
    assert "rules/no-rm.toml" in rules("lint", code=1).output


def test_a_backtest_says_when_only_the_session_is_held(home):
    write_rule(home / "rules", '"force-push" in event.flags', level="stop")
    assert "only that session" in " ".join(rules("backtest", "r").stdout.split())
