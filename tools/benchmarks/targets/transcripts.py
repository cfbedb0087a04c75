"""Ingest of 500 MB of synthetic transcripts, against parsing their lines and nothing else."""

import json
import sys
from collections.abc import Iterator

from harness_policy.store.database import open_store
from harness_policy.store.sql import scalar
from tools.benchmarks.bench import HARNESS, Bench, BenchmarkError, Row
from tools.benchmarks.corpus.folders import read_summary, write_corpus

_BYTES = 500_000_000
_JSON_LOADS = """
import json, pathlib, sys
for path in pathlib.Path(sys.argv[1]).rglob("*.jsonl"):
    with path.open("rb") as file:
        for line in file:
            json.loads(line)
"""


def measure(bench: Bench) -> Iterator[Row]:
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
    ratio = first.seconds / bare.seconds
    yield Row(
        f"Ingest of {corpus.size / 1e6:,.0f} MB of transcripts: {corpus.size // calls:,} bytes a call, "
        f"{corpus.distinct_commands / corpus.commands:.0%} of commands distinct",
        f"{first.seconds:.2f} s",
        f"json.loads {bare.seconds:.2f} s",
        f"{ratio:.1f} times the time",
        "at most 3",
        ratio <= 3,
    )
    share = again.seconds / first.seconds
    yield Row(
        "The same again, with nothing new",
        f"{again.seconds:.2f} s",
        f"the first time {first.seconds:.2f} s",
        f"{share:.2f} of the time",
        "under 0.1",
        share < 0.1,
    )
