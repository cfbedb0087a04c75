import json

import pytest

from cli.demo.synthetic.fleet import END, write_fleet
from harness_policy.store.database import open_store
from policy_service.api.events import IngestRequest
from policy_service.config.home import Home
from policy_service.rpc.connect import connect
from tests.support import write_rule
from tools.benchmarks.baseline import Verdict, replay, verdicts_of
from tools.benchmarks.bench import BenchmarkError
from tools.benchmarks.targets.backtests import EVERY_ROW_RULE, STARTER_RULES, count_agreed_fires

# What the starter pack leaves out: sums, list keys, another kind's rows, evaluation errors, and commands.
MORE_RULES = {
    "spend": 'event.type == "mark" && sum("tokens", {"harness": event.harness}, duration("1h")) > 300000',
    "lists": 'event.is_error && distinct("program", {"flag": "push", "run": event.run}, duration("1h")) > 1',
    "graph": 'event.is_error && exists({"kind": "graph_event", "path": event.path}, duration("5m"))',
    "errors": 'event.type == "closed" && 100 / event.exit_code > 1',
    "pushes": 'event.type == "attempt" && event.commands.exists(c, c.startsWith("git push"))',
    "deletes": 'invokes("rm -fr") || invokes("git diff --cached")',
    "bursts": 'count({"kind": "call", "run": event.run, "action": "read"}, duration("1m")) > 3',
    "dear": 'sum("cost_cents", {"repo": event.repo}, duration("1h")) > 300',
}
KEYS = {
    "pushes": {"on": "call", "level": "deny"},
    "bursts": {"on": "call", "level": "advise"},
    "dear": {"on": "turn_end", "level": "deny", "target": "repo"},
}


@pytest.mark.slow
def test_the_baseline_and_the_product_give_the_same_fires(tmp_path, home, inside):
    rules = [*STARTER_RULES, EVERY_ROW_RULE]
    for name, when in MORE_RULES.items():
        rules.append(write_rule(tmp_path, when, name, **{"target": "node"} | KEYS.get(name, {})))
    write_fleet(tmp_path / "fleet.jsonl", events=10_000, harnesses=5, days=1, end=END, seed=3)
    connect().events.ingest(IngestRequest(paths=[str(tmp_path / "fleet.jsonl")]))

    product = verdicts_of(json.loads(inside("rules", "backtest", *rules, "--since", "all", "--json").stdout))
    with open_store(Home.at(home).store, write=False) as journal:
        baseline = replay(journal, rules).verdicts

    assert product == baseline
    assert [name for name, verdict in baseline.items() if not verdict.fires] == []
    assert baseline["errors"].eval_errors > 0


@pytest.mark.parametrize(
    "other",
    [
        {},
        {"x": Verdict([(8, "a")])},
        {"x": Verdict([(7, "b")])},
        {"x": Verdict([(7, "a")], suppressed=1)},
        {"x": Verdict([(7, "a")], eval_errors=1)},
    ],
)
def test_any_difference_fails_the_benchmark(other):
    with pytest.raises(BenchmarkError, match="disagree on x"):
        count_agreed_fires({"x": Verdict([(7, "a")])}, other)


def test_agreeing_on_no_fires_fails_the_benchmark():
    with pytest.raises(BenchmarkError, match="nothing fired"):
        count_agreed_fires({"x": Verdict()}, {"x": Verdict()})
