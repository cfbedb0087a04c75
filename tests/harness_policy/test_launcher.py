"""A project's own modules, on PYTHONPATH and in the current folder, never stand in for ours."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from harness_policy.launcher import python_command
from policy_service.config.home import Home
from policy_service.features.hooks.install import install_hook
from tests.policy_service.features.hooks.calls import configure, tool_call

CALL = json.dumps(tool_call("codex", "ls"))
OURS = ["cli", "backtest", "aggregates", "policy_service", "fleet_memory"]
OTHERS = ["json", "typer", "duckdb", "pickle", "runpy", "msvcrt", "pandas"]


def plant(folder, names):
    for name in names:
        (folder / f"{name}.py").write_text(f"raise SystemExit('the project\\'s {name} was imported')")


@pytest.fixture
def project(tmp_path, monkeypatch, home):
    configure(home)
    plant(tmp_path, OURS + OTHERS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}:.:")
    return tmp_path


@pytest.mark.slow
def test_exec_runs_and_passes_pythonpath_on(project, harness):
    assert harness("exec", "job", "--", "printenv", "PYTHONPATH").stdout == f"{project}:.:\n"


def test_the_hook_answers(project, harness):
    assert "is not running" in harness("hook", "codex", "--fail-closed", input=CALL).stdout


def test_pythonpath_may_repeat_our_own_folders(project, harness, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", ":".join([str(project), *sys.path]))
    assert harness("--version").stdout.startswith("harness-policy")


@pytest.mark.slow
def test_a_child_imports_from_where_we_do(project):
    plant(project, ["sitecustomize", "re", "harness_policy"])
    command = python_command("cli", "exec", "job", "--", "printenv", "PYTHONPATH")
    assert subprocess.check_output(command, text=True) == f"{project}:.:\n"


def test_the_installed_hook_is_safe_from_what_python_imports_first(project, home):
    plant(project, ["sitecustomize", "re", "harness_policy"])
    command = install_hook("codex", Home.at(home), fail_closed=True).command
    assert '"deny"' in subprocess.check_output(command, shell=True, input=CALL, text=True)


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["sys.modules['cli.hook'] = None", "import _json; del _json.make_encoder"])
def test_a_crash_of_the_hook_refuses_only_when_closed(fault):
    def hook(*flags):
        script = f"import sys; {fault}; from harness_policy.launcher import main; main()"
        command = [Path(sys.executable), "-c", script, "hook", "codex", *flags]
        return subprocess.run(command, input=CALL, capture_output=True, text=True)

    warned, refused = hook(), hook("--fail-closed")
    assert (warned.returncode, refused.returncode) == (0, 2)
    assert "unchecked" in json.loads(warned.stdout)["systemMessage"]
    assert "crashed" in refused.stderr
