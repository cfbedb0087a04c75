import json

import pytest

from cli.main import main


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    def run(line):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr("sys.argv", ["harness", *line.split()])
        with pytest.raises(SystemExit) as end:
            main()
        return end.value.code, *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("line", "code", "cause"),
    [
        ("rules show nope", 1, 'no rule or file is named "nope"'),
        ("rules lint nope.toml", 1, "nope.toml does not exist"),
        ("ask why", 1, "no agent is set up"),
        ("events --since never", 2, "--since takes"),
        ("rules fires --since 2026-03-09 --until 2026-03-03", 2, "is after --until"),
        ("rules fires --limit 0", 2, "invalid value for '--limit'"),
        ("rules verdict x meh", 2, "'VERDICT': 'meh' is not one of"),
        ("rules review", 2, "missing option '--base'; see `"),
        ("rules list --jsno", 2, "no such option: --jsno"),
        ("backtest", 2, "Did you mean 'rules backtest'?"),
        ("sync", 2, "Did you mean 'policy sync' or 'graph sync'?"),
    ],
)
def test_a_failure_has_one_form(run, line, code, cause):
    ended, out, err = run(line)
    assert (ended, out) == (code, "") and err.startswith("error: ") and cause in err
    ended, out, same = run(f"{line} --json")
    assert (ended, same) == (code, err)
    assert json.loads(out) == {"ok": False, "error": err.removeprefix("error: ").rstrip(), "exit_code": code}


@pytest.mark.parametrize("command", ["backtest", "shadow", "review --base main"])
def test_json_is_one_of_the_formats(run, command):
    code, out, _ = run(f"rules {command} --json --format markdown")
    assert code == 2 and "different reports" in json.loads(out)["error"]
    assert json.loads(run(f"rules {command} --format json --server nope")[1])["exit_code"] == 2


def test_exec_leaves_standard_output_and_later_options_to_its_command(run):
    _, out, err = run("exec --json -- true")
    assert out == "" and json.loads(err.splitlines()[-1])["exit_code"] == 2
    _, out, err = run("exec -- true --json")
    assert out == "" and "{" not in err


def test_a_bare_group_shows_its_help(run):
    code, _, err = run("rules")
    assert code == 2 and err.startswith("Usage: ") and "backtest" in err
