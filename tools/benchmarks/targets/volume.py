"""The starter pack over ten times the events in the same 30 days."""

from collections.abc import Iterator

from tools.benchmarks.bench import Bench, Row
from tools.benchmarks.versus import time_backtest

_GIGABYTE = 10**9


def measure(bench: Bench) -> Iterator[Row]:
    events = 10 * bench.usual_events
    usual = time_backtest(bench, bench.usual_events)
    tenfold = time_backtest(bench, events)
    ratio = tenfold.seconds / usual.seconds
    yield Row(
        f"Starter pack, {events:,} events",
        f"{tenfold.seconds:.2f} s",
        f"a tenth of them {usual.seconds:.2f} s",
        f"{ratio:.1f} times the time",
        "at most 12",
        ratio <= 12,
    )
    _, ingest = bench.ingested(events)
    for what, timing in (("backtest", tenfold), ("ingest", ingest)):
        peak = timing.peak_bytes / _GIGABYTE
        yield Row(
            f"Memory of their {what}",
            f"{timing.seconds:.2f} s",
            "",
            f"{peak:.2f} GB resident",
            "under 2",
            peak < 2,
        )
