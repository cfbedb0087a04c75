import json
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from cli.app import app
from fleet_memory.facts.fact import Statement
from fleet_memory.facts.recall import recall
from fleet_memory.facts.recording import vote_fact
from harness_policy.errors import RefusedError, UsageError
from policy_service.features.facts import open_facts
from tests.fleet_memory.facts.fleet import WEIGHTS, agent, corroborate, repo
from tests.policy_service.workflows.remotes import Checkout, configure, sync_only, workspace

GIT = ("--subject", "tool:git", "--predicate", "convention", "--value", "Rebase, never merge")


def facts(*arguments):
    result = CliRunner().invoke(app, ["facts", *arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.slow
def test_the_operator_asserts_promotes_and_retracts():
    assert facts("list").startswith("No facts.")
    fact = json.loads(facts("assert", *GIT, "--scope", f"project:{repo('a')}", "--json"))["id"]
    assert facts("promote", fact) == f"{fact}: live in fleet\n"
    assert "tool:git convention: Rebase, never merge" in facts("list", "--scope", "fleet")
    assert "takes no votes" in facts("why", fact)
    assert facts("retract", fact, "--reason", "We merge now") == f"{fact}: retracted\n"
    assert "We merge now" in facts("show", fact)
    assert [len(json.loads(facts("list", "--json", *more))) for more in ([], ["--all"])] == [0, 1]


@pytest.mark.parametrize(
    ("arguments", "error", "said"),
    [
        (["assert", *GIT], UsageError, "give a scope"),
        (["assert", *GIT, "--scope", "project"], UsageError, "is no scope"),
        (["assert", *GIT, "--scope", "fleet", "--anchor", "a.py"], UsageError, "needs a repo"),
        (["list", "--status", "suspekt"], UsageError, 'did you mean "suspect"'),
        (["show", "fact-\udcff"], RefusedError, "there is no fact"),
    ],
)
def test_bad_input_is_named(arguments, error, said):
    with pytest.raises(error, match=said):
        facts(*arguments)


@pytest.mark.slow
def test_why_shows_the_arithmetic_and_agents_text_stays_text(home, tmp_path):
    origin = Checkout(tmp_path / "origin")
    origin.commit({"weights/models.toml": WEIGHTS})
    configure(home, team=origin.path)
    sync_only(home)
    with open_facts(workspace(home)) as store:
        fact = corroborate(store, Statement.of("tool:pytest", "slow", "\x1b[2J[bold]\nslow"))
        recall(store, shown := agent(4))
        vote_fact(store, shown, fact, "contradict", "\x1b[2Jfast")
        vote_fact(store, replace(shown, run="h#5"), fact, "contradict")

    printed = facts("pending"), facts("why", fact), facts("show", fact), facts("list", "--contradicted")
    assert all("\x1b" not in each and r"\x1b[2J[bold]\nslow" in each for each in printed)
    assert "Reaches the fleet in 3d" in printed[0]
    assert {
        "h#1 ant-2 for 1.50 x 1.00 = 1.50",
        repo("a"),
        "h#4 ant-2 against 0: the run had been shown the fact",
        "h#5 ant-2 against 0: it cites no evidence",
        "ant 0 0 1.00 3.00 0.00 +1.00",
        "score 2.00 1.50 met",
    } <= {" ".join(line.split()) for line in printed[1].splitlines()}


@pytest.mark.system
def test_real_history_tells_how_to_run_the_checks_until_its_text_is_erased(inside, samples, home, tmp_path):
    inside("ingest", samples / "context-evaluator")
    (folder := tmp_path / "agents-md-evaluator").mkdir()
    for sort, command in (("tests", "test"), ("linter", "lint"), ("type checker", "typecheck")):
        told = inside("facts", "recall", f"how do I run the {sort}", cwd=folder).stdout
        assert told.split("`")[1] == f"bun run {command}"
    assert "flaky" not in inside("facts", "list").stdout
    (home / "policy.toml").write_text("[sources]\ncommands = false\n")
    assert inside("facts", "list").stdout.startswith("No facts.")
