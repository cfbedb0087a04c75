"""A backtest with --sweep, against the same one without."""

import json
from collections.abc import Iterator

from tools.benchmarks.bench import HARNESS, Bench, BenchmarkError, Row
from tools.benchmarks.targets.every_row import RULE

_MOST_TIMES = 2


def measure(bench: Bench) -> Iterator[Row]:
    home, _ = bench.ingested(bench.usual_events)
    for what, rules in (("every row a candidate", [RULE]), ("starter pack", [])):
        command = (HARNESS, "rules", "backtest", *rules, "--since", "all", "--json")
        plain = bench.time(*command, home=home, repeats=3)
        swept = bench.time(*command, "--sweep", home=home, repeats=3)
        without, with_sweep = (json.loads(timing.output)["rules"] for timing in (plain, swept))
        if [rule["fires"] for rule in without] != [rule["fires"] for rule in with_sweep]:
            raise BenchmarkError("--sweep changed the fires")
        thresholds = sum(len(rule["sweep"]) for rule in with_sweep)
        ratio = swept.seconds / plain.seconds
        yield Row(
            f"Sweep, {what}: five values for each of {thresholds} thresholds",
            f"{swept.seconds:.2f} s",
            f"one backtest {plain.seconds:.2f} s",
            f"{ratio:.1f} times the time",
            f"at most {_MOST_TIMES}",
            ratio <= _MOST_TIMES,
        )
