"""The starter pack over a usual month, against the baseline."""

from collections.abc import Iterator

from tools.benchmarks.bench import Bench, Row
from tools.benchmarks.versus import against_baseline


def measure(bench: Bench) -> Iterator[Row]:
    yield against_baseline(bench, "Starter pack", 20)
