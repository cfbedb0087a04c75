"""A rule with no cheap condition to narrow its candidates, against the baseline."""

from collections.abc import Iterator
from pathlib import Path

from tools.benchmarks.bench import Bench, Row
from tools.benchmarks.versus import against_baseline

RULE = Path(__file__).with_name("every-row.toml")


def measure(bench: Bench) -> Iterator[Row]:
    yield against_baseline(bench, "Every row a candidate", 5, RULE)
