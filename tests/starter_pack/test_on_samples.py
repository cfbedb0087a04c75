"""The starter pack on real transcripts. The pinned fires are model-labelled, from the raw lines."""

import pytest

from policy_service.api.events import IngestRequest
from policy_service.api.rules import BacktestRequest
from policy_service.config.home import Home
from policy_service.rpc.connect import connect

FOLDERS = ["claude-code-log", "context-evaluator", "entire-graph", "git-sync"]
FIRES = {
    "budget-exhaustion-recurring": 0,
    "check-config-edited-on-red": 2,
    "commit-on-red": 2,
    "cross-run-churn": 2,
    "destroys-infrastructure": 0,
    "destructive-command": 0,
    "discards-work": 7,
    "done-on-red": 4,
    "edit-conflict": 5,
    "editing-alongside": 7,
    "guard-tampering": 1,
    "hook-bypass": 1,
    "long-unattended": 1,
    "loop-stop-recurs": 0,
    "repeated-verify-failure": 1,
    "restart-into-same-failure": 0,
    "same-file-collision": 3,
    "secret-then-network": 0,
    "spend-spike": 1,
    "stuck-in-a-loop": 0,
    "weakens-tests": 0,
}


def backtest_after(imports, folder):
    """The backtest without `seq`, after ingesting each list of paths, which must go in whole and once."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(folder))
        patch.setenv("HARNESS_POLICY_HOME", str(folder))
        api = connect(home=Home.of_user())
        for paths in imports:
            request = IngestRequest(paths=[str(path) for path in paths])
            first, second = api.events.ingest(request), api.events.ingest(request)
            assert (first.problems, first.unfinished) == ([], [])
            assert (second.admitted, second.files.read) == (0, 0)
        backtest = api.rules.backtest(BacktestRequest(since="all")).model_dump()
    for rule in backtest["rules"]:
        for fire in rule["fires"]:
            del fire["seq"]
    return backtest


@pytest.fixture(scope="module")
def backtest(samples, tmp_path_factory):
    return backtest_after([[samples / name for name in FOLDERS]], tmp_path_factory.mktemp("at-once"))


def test_each_rule_fires_as_often_as_the_transcripts_warrant(backtest):
    assert {rule["rule"]: len(rule["fires"]) for rule in backtest["rules"]} == FIRES
    assert not any(rule["eval_errors"] for rule in backtest["rules"])


def test_another_order_of_import_gives_the_same_backtest(backtest, samples, tmp_path):
    """Interleaved thirds, last name first, part forks and subagents from their parents."""
    files = sorted(samples.rglob("*.jsonl"), reverse=True)
    assert backtest_after([files[start::3] for start in range(3)], tmp_path) == backtest
