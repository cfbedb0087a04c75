import pytest

from fleet_memory.calls.call import Call
from fleet_memory.calls.missing import program_by_status, program_not_found
from tests.fleet_memory.agents.builders import ClaudeCode, Codex
from tests.fleet_memory.agents.reading import tools


@pytest.mark.parametrize(
    ("output", "program"),
    [
        ("Exit code 127\n/bin/bash: line 1: rg: command not found", "rg"),
        ("bash: rg: command not found\r\n", "rg"),
        ("zsh:1: command not found: rg", "rg"),
        ("(eval):2: command not found: rg", "rg"),
        ("x\n" * 9000 + "/bin/sh: 1: rg: not found\n", "rg"),
        ("sh: 1: jest: not found", ""),
        ("ci.log:7:bash: rg: command not found", ""),
        ("rg: a.txt: not found", ""),
    ],
    ids=range(8),
)
def test_only_the_shell_s_word_on_a_program_of_the_call_counts(output, program):
    assert program_not_found(output, Call("exec", programs=("npm", "rg"))) == program


def test_status_127_alone_blames_only_a_lone_program_that_starts_no_other():
    calls = [("pytest",), ("make",), ("run.sh",), ("npm", "npm test"), ("jq", "head")]
    assert [program_by_status(127, Call("exec", programs=each)) for each in calls] == ["pytest", *[""] * 4]
    assert program_by_status(1, Call("exec", programs=calls[0])) == ""


@pytest.mark.parametrize("builder", [ClaudeCode, Codex])
def test_both_readers_give_the_missing_program_and_a_check_s_folder(builder):
    session = builder().prompt().bash("cd web && tsc | head", "zsh:1: command not found: tsc")
    session.bash("rg x", code=127).bash("mypy && cd web && tsc")
    found = [(each.not_found, each.check_folder, each.result == "ok") for each in tools(session)]
    assert found == [("tsc", "web", False), ("rg", "", False), ("", "?", True)]
