"""What a service holds of the machine over time, and whether that stays flat."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Self

import psutil

from tools.benchmarks.serving.process import Served

_MB = 10**6


@dataclass(frozen=True)
class Usage:
    resident_mb: float
    open_files: int
    threads: int
    store_mb: float

    @classmethod
    def of(cls, served: Served) -> Self:
        assert served.process
        process, store = psutil.Process(served.process.pid), served.home.store
        return cls(
            process.memory_info().rss / _MB,
            process.num_fds(),
            process.num_threads(),
            (_size(store) + _size(store.with_name(f"{store.name}.wal"))) / _MB,
        )


def early_and_late(samples: Sequence[float]) -> tuple[float, float]:
    """The medians of the second quarter and of the last. The first is warm-up."""
    quarter = len(samples) // 4
    return median(samples[quarter : 2 * quarter]), median(samples[-quarter:])


def _size(file: Path) -> int:
    """A checkpoint removes the write-ahead log."""
    try:
        return file.stat().st_size
    except FileNotFoundError:
        return 0
