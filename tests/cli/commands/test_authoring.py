import json
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

from cli.app import app
from harness_policy.errors import RefusedError
from harness_policy.store.database import open_store
from tests.support import START, row, store_rows, write_rule


def rules(*arguments, code=0):
    done = CliRunner().invoke(app, ["rules", *arguments], catch_exceptions=False)
    assert done.exit_code == code, done.output
    return done.stdout


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_new_rule_passes_and_fails_once_it_is_made_stricter(inside):
    Path("rules").mkdir()
    suggested = shlex.split(rules("new", "flaky").splitlines()[-2])
    assert "2 cases passed, 0 failed" in inside(*suggested[1:]).stdout
    assert "0 warnings" in rules("lint", "rules")
    rule = Path("rules/flaky.toml")
    count = 'count({"kind": "call"}, duration("10m"))'
    old = 'invokes("terraform destroy") || invokes("terraform apply -destroy")'
    rule.write_text(rule.read_text().replace(old, f"({old}) && {count} < 2"))
    assert rules("test", code=1).splitlines() == [
        "FAILED   flaky (1 of 2 cases)",
        "",
        "tests/flaky.toml:8: destroying fires, each time",
        '    event     { at = "1s", run = "api#1", tool = "Bash", '
        'commands = ["terraform -chdir=infra apply -destroy"], type = "call" }',
        "    expected  a fire",
        f"    actual    no fire: {count} < 2 was false",
        f"    value     {count} = 2",
        "",
        "1 case passed, 1 failed",
    ]


def test_new_goes_beside_the_configuration_or_into_dir_and_can_copy(home):
    rules("new", "mine", "--from", "edit-conflict")
    assert rules("test", "mine").startswith("ok       mine (6 cases)")
    made = json.loads(rules("new", "other", "--from", "mine", "--dir", "policy", "--json"))
    assert (made["rule"]["path"], made["tests"]["path"]) == (
        "policy/rules/other.toml",
        "policy/tests/other.toml",
    )
    assert Path(made["tests"]["path"]).read_text() == (home / "tests/mine.toml").read_text()


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["new", "../up"], "cannot name a rule"),
        (["new", "taken"], "taken.toml exists already"),
        (["new", "commit-on-red"], "would replace the starter"),
        (["new", "x", "--from", "comit-on-red"], 'did you mean "commit-on-red"'),
        (["test", "--capture", "e1"], "give its name or its file"),
        (["test", "commit-on-red", "--capture", "e1"], "--from commit-on-red"),
    ],
)
def test_a_refusal_writes_nothing(home, arguments, said):
    (home / "tests").mkdir()
    (home / "tests/taken.toml").write_text("mine")
    with pytest.raises(RefusedError, match=said):
        rules(*arguments)
    assert [path.read_text() for path in home.rglob("*.toml")] == ["mine"]


@pytest.mark.slow
def test_without_arguments_it_tests_the_loaded_rules_and_finds_stray_tests(home):
    write_rule(home / "rules", "true", "bare")
    (home / "tests").mkdir()
    (home / "tests/gone.toml").write_text("")
    output = rules("test", code=1)
    assert f"no tests bare (write them in {home}/tests/bare.toml)" in output
    assert "there is no such rule" in output
    assert output.endswith("0 failed; 1 rule could not be tested; 1 rule without tests\n")


@pytest.mark.slow
def test_capture_creates_the_test_file_and_then_adds_to_it(home):
    write_rule(home / "rules", "event.is_error")
    with open_store(home / "journal.duckdb", write=True) as db:
        store_rows(db, [row(START, is_error=True, result="failed"), row(START + 1, result="ok")])
    (fire,) = json.loads(rules("backtest", "r", "--json"))["rules"][0]["fires"]
    assert "Its last entry fires" in rules("test", "--capture", fire["id"])
    tests = home / "tests/r.toml"
    edited = b"\xef\xbb\xbf" + tests.read_bytes().replace(b"\n", b"\r\n") + b"# no line end"
    tests.write_bytes(edited)
    assert "does not match" in rules("test", "r", "--capture", "e2")
    assert tests.read_bytes().startswith(edited)
    assert tests.read_bytes().count(b"\n") == tests.read_bytes().count(b"\r\n")
    assert "2 cases passed" in rules("test", "r")


def test_a_misspelt_value_in_a_test_is_a_warning(home):
    write_rule(home / "rules", "false")
    (home / "tests").mkdir()
    (home / "tests/r.toml").write_text(
        '[[case]]\nname = "a"\ndefaults = { outcome = "faild" }\nevents = [\n'
        '{ at = "0s", type = "closed" },\n{ at = "1s", type = "tool", flags = ["commit", "psuh"] }]'
    )
    first, second = [line for line in rules("test", "r").splitlines() if "warning:" in line]
    assert ("r.toml:3:" in first, first.endswith('did you mean "failed"?')) == (True, True)
    assert ("r.toml:6:" in second, second.endswith('did you mean "push"?')) == (True, True)
