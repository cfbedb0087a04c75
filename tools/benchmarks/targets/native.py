"""Ingest of a usual month of native events, against DuckDB reading the same file into a table."""

import sys
from collections.abc import Iterator

from tools.benchmarks.bench import Bench, Row

_READ_JSON = """
import sys, duckdb
with duckdb.connect(sys.argv[2]) as db:
    db.execute("CREATE OR REPLACE TABLE events AS FROM read_json(?)", [sys.argv[1]])
"""


def measure(bench: Bench) -> Iterator[Row]:
    events = bench.usual_events
    file = bench.month_file(events)
    bare = bench.time(sys.executable, "-c", _READ_JSON, file, bench.new_home().store, repeats=3)
    _, ingest = bench.ingested(events)
    ratio = ingest.seconds / bare.seconds
    yield Row(
        f"Ingest of {events:,} native events, {file.stat().st_size / 1e6:,.0f} MB",
        f"{ingest.seconds:.2f} s",
        f"read_json {bare.seconds:.2f} s",
        f"{ratio:.1f} times the time",
        "at most 10",
        ratio <= 10,
    )
