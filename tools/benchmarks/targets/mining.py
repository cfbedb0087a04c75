"""Mining a usual month, against a backtest of the starter pack."""

import json
from collections.abc import Iterator

from harness_policy.text import counted
from tools.benchmarks.bench import HARNESS, Bench, BenchmarkError, Row

_MOST_TIMES = 30


def measure(bench: Bench) -> Iterator[Row]:
    home, _ = bench.ingested(bench.usual_events)
    backtest = bench.time(HARNESS, "rules", "backtest", "--since", "all", "--json", home=home, repeats=3)
    mining = bench.time(HARNESS, "rules", "mine", "--since", "all", "--json", home=home)
    rules = json.loads(mining.output)
    # A fraction of the month may have too few bad endings.
    if bench.scale >= 1 and not any(rule["stored"] for rule in rules):
        raise BenchmarkError("mining stored no rule, though runs in trouble show it early")
    ratio = mining.seconds / backtest.seconds
    yield Row(
        f"Mining: {counted(len(rules), 'rule')} found and stored",
        f"{mining.seconds:.2f} s",
        f"starter-pack backtest {backtest.seconds:.2f} s",
        f"{ratio:.1f} times the time",
        f"at most {_MOST_TIMES}",
        ratio <= _MOST_TIMES,
    )
