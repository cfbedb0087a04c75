"""What `harness --help` imports, and how long it takes."""

import subprocess
import sys
from collections.abc import Iterator

from tools.benchmarks.bench import HARNESS, Bench, Row

_HEAVY = {"duckdb", "_duckdb", "celpy", "lark", "pygit2", "mcp"}


def heavy_imports(*arguments: str) -> list[str]:
    """The DuckDB, CEL, git and MCP packages that Python loads when it is given `arguments`."""
    command = [sys.executable, "-X", "importtime", *arguments]
    trace = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return sorted(_HEAVY & {line.rpartition("|")[2].strip() for line in trace.splitlines()})


def measure(bench: Bench) -> Iterator[Row]:
    heavy = heavy_imports(str(HARNESS), "--help")
    yield Row(
        "harness --help",
        f"{bench.time(HARNESS, '--help', repeats=5).seconds:.2f} s",
        f"python -c pass {bench.time(sys.executable, '-c', 'pass', repeats=5).seconds:.2f} s",
        f"loads {', '.join(heavy) or 'none'}",
        "no DuckDB, CEL, git or MCP code",
        not heavy,
    )
