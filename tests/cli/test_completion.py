import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from cli.app import app
from policy_service.workflows.init import create_policy_repo
from tests.docs.examples import run
from tests.support import write_rule

pytestmark = pytest.mark.system

# Each loads the script as the manual says, and prints what it offers for `PROGRAM rules show mi`.
SCRIPTS = {
    "bash": """eval "$(PROGRAM completion bash)"; COMP_WORDS=(PROGRAM rules show mi); COMP_CWORD=3
        $(complete -p PROGRAM | awk '{print $(NF-1)}') PROGRAM; echo "${COMPREPLY[@]}" """,
    "zsh": """compdef() { completer=$1 }; _arguments() { print -r -- $1 }; eval "$(PROGRAM completion zsh)"
        words=(PROGRAM rules show mi); CURRENT=4; $completer""",
    "fish": "PROGRAM completion fish | source; complete -C 'PROGRAM rules show mi'",
}


def offered(line):
    asked = {"_HARNESS_COMPLETE": "complete_bash", "COMP_WORDS": f"harness {line}"}
    asked["COMP_CWORD"] = str(line.count(" ") + 1)
    return CliRunner().invoke(app, prog_name="harness", env=asked, catch_exceptions=False).stdout.split()


@pytest.mark.parametrize(
    ("shell", "program"),
    [("bash", "harness"), ("bash", "harness-policy"), ("zsh", "harness-policy"), ("fish", "harness")],
)
def test_a_shell_completes_a_rule(shell, program, home):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    write_rule(home / "rules", "true", "mine")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    script = SCRIPTS[shell].replace("PROGRAM", program)
    done = subprocess.run([shell, "-c", script], env=environment, capture_output=True, text=True, timeout=120)
    assert done.stdout.strip() == ('*: :(("mine"))' if shell == "zsh" else "mine"), done.stderr


def test_rule_names_come_from_every_source(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    create_policy_repo(tmp_path / "policy")
    (home / "policy.toml").write_text(f'[policy_repo.ops]\nremote = "{tmp_path}/policy"\n')
    assert run("policy", "sync")[0] == 0
    write_rule(home / "rules", "true", "check-local")
    write_rule(tmp_path / "rules", "true", "check-draft")
    (tmp_path / "rules" / "check$(x).toml").touch()
    names = ["check-config-edited-on-red", "check-draft", "check-local", "checks-keep-failing"]
    for command in ("backtest a", "lint", "test", "show", "explain --rule", "fires --rule", "new a --from"):
        assert offered(f"rules {command} check") == names, command
    assert offered("rules propose ") == names[1:3]
    assert offered("policy sync ") == offered("rules propose --policy-repo ") == ["ops"]

    (home / "policy.toml").write_text("[broken")
    assert offered("rules show check") == names[:3]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("ru", ["rules"]),
        ("rules ver", ["verdict", "verify"]),
        ("rules backtest --s", ["--since", "--sweep", "--server"]),
        ("rules backtest ./", []),
        ("hooks install c", ["claude-code", "codex", "copilot-cli"]),
        ("events --flag force", ["force-push"]),
        ("exec a -- ", []),
    ],
)
def test_words(line, words):
    assert sorted(offered(line)) == sorted(words)
