"""`python -m tools.benchmarks [NAME]... [--scale FRACTION]`: measure the product against its targets."""

import os
import platform
import sys
import tempfile
from argparse import ArgumentParser
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from harness_policy.errors import did_you_mean
from tools.benchmarks.bench import ROOT, SAMPLES, Bench, BenchmarkError, Row
from tools.benchmarks.targets import backtests, hook, hub, ingest, kills, large, live, memory, soak, start_up

# `native` comes first: it reads the month's file before its timed ingest, which the later ones reuse.
_BENCHMARKS = {
    "native": ingest.native,
    "starter-pack": backtests.starter_pack,
    "every-row": backtests.every_row,
    "small": backtests.small,
    "samples": backtests.samples,
    "sweep": backtests.sweep,
    "mining": backtests.mining,
    "volume": backtests.volume,
    "transcripts": ingest.transcripts,
    "live": live.measure,
    "kills": kills.measure,
    "hook": hook.measure,
    "hub": hub.measure,
    "hub-full": hub.until_full,
    "memory": memory.measure,
    "start-up": start_up.measure,
    "who": memory.who,
    "large": large.measure,
    "soak": soak.measure,
}
_ONLY_BY_NAME = ("hub-full", "soak")
_SCALES = (0.001, 10)


def main(argv: Sequence[str] | None = None) -> int:
    parser = ArgumentParser(
        prog="python -m tools.benchmarks", description="Measure the product against its targets."
    )
    choice = f"any of {', '.join(_BENCHMARKS)}; default: all but {', '.join(_ONLY_BY_NAME)}"
    parser.add_argument("names", nargs="*", metavar="NAME", help=choice)
    parser.add_argument("--scale", type=float, default=1.0, help="multiply the size of the data; default: 1")
    parser.add_argument("--cache", type=Path, default=ROOT / ".bench_cache", help="keep generated data here")
    parser.add_argument("--samples", type=Path, default=SAMPLES, help="a folder of real transcripts")
    arguments = parser.parse_args(argv)
    for name in arguments.names:
        if name not in _BENCHMARKS:
            parser.error(f'there is no benchmark "{name}"{did_you_mean(name, _BENCHMARKS)}')
    if not _SCALES[0] <= arguments.scale <= _SCALES[1]:
        parser.error(f"--scale takes a number from {_SCALES[0]} to {_SCALES[1]}")
    rows: list[Row] = []
    arguments.cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=arguments.cache) as scratch:
        bench = Bench(arguments.scale, arguments.cache, Path(scratch), arguments.samples)
        for name in _BENCHMARKS:
            if name in (arguments.names or _BENCHMARKS.keys() - _ONLY_BY_NAME):
                rows += _measure(name, bench)
    _print_table(rows, arguments.scale)
    return 0 if all(row.met for row in rows) else 1


def _measure(name: str, bench: Bench) -> list[Row]:
    print(f"measuring {name}", file=sys.stderr)
    try:
        return list(_BENCHMARKS[name](bench))
    except BenchmarkError as error:
        print(f"error: {error}", file=sys.stderr)
        return [Row(name, "", "", "failed: see the error above", "", met=False)]


def _print_table(rows: list[Row], scale: float) -> None:
    """As Markdown, which reads well in a terminal too."""
    lines = [
        ("What", "Measured", "Against", "Result", "Target", "Met"),
        *(
            (row.what, row.measured, row.against, row.result, row.target, "yes" if row.met else "NO")
            for row in rows
        ),
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in (lines[0], ["-" * width for width in widths], *lines[1:]):
        print(f"| {' | '.join(map(str.ljust, line, widths))} |")
    print(
        f"\nSynthetic data, unless a row says otherwise. {os.cpu_count()} cores, "
        f"{platform.system()} {platform.machine()}, "
        f"Python {platform.python_version()}, DuckDB {version('duckdb')}, "
        f"cel-expr-python {version('cel-expr-python')}."
    )
    if scale != 1:
        print(f"The targets are for --scale 1, and this was --scale {scale:g}.")


if __name__ == "__main__":
    sys.exit(main())
