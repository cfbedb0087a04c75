"""Ingest, against reading the same files and doing nothing with them."""

import json
import sys
from collections.abc import Iterator

from harness_policy.store.database import open_store
from harness_policy.store.sql import scalar
from tools.benchmarks.bench import HARNESS, Bench, BenchmarkError, Row
from tools.benchmarks.corpus.folders import read_summary, write_corpus

_READ_JSON = """
import sys, duckdb
with duckdb.connect(sys.argv[2]) as db:
    # It would refuse a key that the first lines lack. This way it drops the key, and so does less.
    db.execute("CREATE OR REPLACE TABLE events AS FROM read_json(?, ignore_errors = true)", [sys.argv[1]])
"""


def native(bench: Bench) -> Iterator[Row]:
    """Ingest of a usual month of native events, against DuckDB reading the same file into a table."""
    events = bench.usual_events
    file = bench.month_file(events)
    bare = bench.time(sys.executable, "-c", _READ_JSON, file, bench.new_home().store, repeats=3)
    _, ingest = bench.ingested(events)
    what = f"Ingest of {events:,} native events, {file.stat().st_size / 1e6:,.0f} MB"
    yield Row.of_ratio(what, ingest.seconds, "read_json", bare.seconds, most=5)


_BYTES = 500_000_000
_JSON_LOADS = """
import json, pathlib, sys
for path in pathlib.Path(sys.argv[1]).rglob("*.jsonl"):
    with path.open("rb") as file:
        for line in file:
            json.loads(line)
"""


def transcripts(bench: Bench) -> Iterator[Row]:
    """Ingest of 500 MB of synthetic transcripts, against parsing their lines and nothing else."""
    size = round(_BYTES * bench.scale)
    folder = bench.generated(f"transcripts-{size}", lambda path: write_corpus(path, size))
    corpus = read_summary(folder)
    bare = bench.time(sys.executable, "-c", _JSON_LOADS, folder, repeats=3)
    home = bench.new_home()
    command = (HARNESS, "ingest", "--json", folder / "claude", folder / "codex")
    first = bench.time(*command, home=home)
    again = bench.time(*command, home=home, repeats=3)
    with open_store(home.store, write=False) as db:
        calls = scalar(db, "SELECT count(*) FROM journal WHERE type = 'tool'")
    if calls != corpus.calls or json.loads(again.output)["admitted"]:
        raise BenchmarkError(
            f"ingest found {calls:,} of {corpus.calls:,} calls, and then gave {again.output}"
        )
    what = (
        f"Ingest of {corpus.size / 1e6:,.0f} MB of transcripts: {corpus.size // calls:,} bytes a call, "
        f"{corpus.distinct_commands / corpus.commands:.0%} of commands distinct"
    )
    yield Row.of_ratio(what, first.seconds, "json.loads", bare.seconds, most=3)
    share = again.seconds / first.seconds
    yield Row(
        "The same again, with nothing new",
        f"{again.seconds:.2f} s",
        f"the first time {first.seconds:.2f} s",
        f"{share:.2f} of the time",
        "under 0.1",
        share < 0.1,
    )
