"""Who is where, asked at moments all through a usual month."""

from collections.abc import Iterator
from statistics import median
from time import perf_counter

from fleet_memory.graph.presence import who_is_here
from harness_policy.store.database import open_store
from tools.benchmarks.bench import Bench, BenchmarkError, Row

_MOMENTS = "SELECT quantile_disc(since, [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1]) FROM presences"
_MOST_MS = 100


def measure(bench: Bench) -> Iterator[Row]:
    home, _ = bench.ingested(bench.usual_events)
    times = []
    with open_store(home.store, write=False) as db:
        for now in db.execute(_MOMENTS).fetchall()[0][0]:
            started = perf_counter()
            if not who_is_here(db, now).runs:
                raise BenchmarkError("nobody was found at a moment when a run arrived")
            times.append((perf_counter() - started) * 1000)
    yield Row(
        "Who is here, with the store open",
        f"median {median(times):.0f} ms",
        f"{len(times)} moments",
        f"slowest {max(times):.0f} ms",
        f"under {_MOST_MS} ms",
        max(times) < _MOST_MS,
    )
